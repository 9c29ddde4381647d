"""The store's default place: one SQLite file."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from crannog.model.errors import CrannogError, DiskFullError
from crannog.model.whole_file import sync_path
from crannog.store.migrate import migrate

_BALLAST_BYTES = 4 << 20
_PAGES_AT_ONCE = 256
_YIELD_SECONDS = 0.001
_WRITES_PER_CHECKPOINT = 100
_QUICK_SECONDS = 0.02
_PRAGMAS = ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL", "wal_autocheckpoint=10000")


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._ballast = path.with_suffix(".ballast")
        if not self._has_room():
            self._ballast.unlink(missing_ok=True)
        path.touch(mode=0o600)
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)), isolation_level="AUTOCOMMIT"
        )
        self._writes = self._synced = self._checkpointed = 0
        with self._reporting():
            self.connection = self._engine.connect()
            # A commit survives the daemon at once, and a power cut after the next `sync`.
            for pragma in _PRAGMAS:
                self.connection.exec_driver_sql(f"PRAGMA {pragma}")
            migrate(self.connection, str(path))
        self._keep_ballast()

    def read(self, statement: sa.Executable, values: dict[str, object] | None) -> list[sa.RowMapping]:
        with self._reporting():
            return list(self.connection.execute(statement, values).mappings().all())

    def write(self, statement: sa.Executable, values: dict[str, object]) -> sa.CursorResult[Any]:
        self._writes += 1
        try:
            with self._reporting():
                return self.connection.execute(statement, values)
        except DiskFullError:
            if not self._ballast.exists():
                raise
            self._ballast.unlink()
            return self.write(statement, values)

    def sync(self) -> None:
        if self._synced < self._writes:
            self._checkpoint()
        self._keep_ballast()

    async def sync_aside(self) -> None:
        """A checkpoint holds the connection, so it is put off while the disk is busy with others' writes."""
        if self._synced < (writes := self._writes):
            seconds = await asyncio.to_thread(_seconds_to_sync, f"{self._path}-wal")
            self._synced = max(self._synced, writes)
            is_due = writes - self._checkpointed >= _WRITES_PER_CHECKPOINT and seconds < _QUICK_SECONDS
            if is_due or not self._has_room():  # On a full disk the log cannot grow.
                self._checkpoint()
        self._keep_ballast()

    def confirm(self) -> None:
        """The home's lock keeps every other server out."""

    async def copy_to(self, path: Path) -> None:
        # No other connection can read it, and SQLite passes this one's writes on to the copy.
        source = self.connection.connection.driver_connection
        assert source

        def copy() -> None:
            with contextlib.closing(sqlite3.connect(path)) as target:
                target.execute("PRAGMA synchronous=OFF")
                source.backup(
                    target,
                    pages=_PAGES_AT_ONCE,
                    progress=lambda *_: time.sleep(_YIELD_SECONDS),
                    sleep=_YIELD_SECONDS,
                )

        copying = asyncio.ensure_future(asyncio.to_thread(copy))
        try:
            await asyncio.shield(copying)
        except sqlite3.Error as error:
            raise CrannogError(f"The store {self._path} could not be copied: {error}.") from None
        finally:
            await asyncio.wait([copying])  # A caller that gives up may close the store next.

    def close(self) -> None:
        self.connection.close()
        self._engine.dispose()

    def _checkpoint(self) -> None:
        with self._reporting():
            self.connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
            # The first write after a checkpoint waits for the disk, so it is made here and not in a call.
            self.connection.exec_driver_sql("PRAGMA user_version = 0")
        self._synced = self._checkpointed = self._writes

    def _keep_ballast(self) -> None:
        """Space to give up on a full disk, where deleting a sandbox must still be recorded."""
        with contextlib.suppress(OSError):
            held = self._ballast.stat().st_size if self._ballast.exists() else 0
            if held < _BALLAST_BYTES:  # Half of what is left, or the next writer would take it all.
                wanted = min(_BALLAST_BYTES, (held + shutil.disk_usage(self._path.parent).free) // 2)
                if wanted > held:
                    with self._ballast.open("ab") as file:
                        os.posix_fallocate(file.fileno(), 0, wanted)

    def _has_room(self) -> bool:
        return shutil.disk_usage(self._path.parent).free > 2 * _BALLAST_BYTES

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DatabaseError as error:
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise DiskFullError(
                    f"The disk that holds {self._path} is full.", "Free some space."
                ) from None
            raise CrannogError(f"The store {self._path} failed: {error.orig}.") from None


def _seconds_to_sync(log: str) -> float:
    """SQLite holds no lock on its log, so closing another descriptor of it drops none."""
    began = time.monotonic()
    sync_path(log)
    return time.monotonic() - began
