"""The store: SQLite, brought up to date when it is opened."""

import asyncio
import contextlib
import json
import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from crannog.model import codec
from crannog.model.errors import CrannogError, DiskFullError, UnsupportedError
from crannog.store.records import Record
from crannog.store.schema import REVISION, metadata, usage

R = TypeVar("R", bound=Record)

_BALLAST_BYTES = 4 << 20
_PAGES_AT_ONCE = 256
_YIELD_SECONDS = 0.001


class _Table:
    """Statements are built once, since building one takes longer than running it."""

    def __init__(self, table: sa.Table) -> None:
        self.columns = [str(column.name) for column in table.columns if column.name != "details"]
        self.select = table.select().order_by(table.c.created_at)
        self.insert = table.insert()
        self.update = table.update().where(table.c.id == sa.bindparam("which"))
        self.delete = table.delete().where(table.c.id == sa.bindparam("which"))

    def row(self, record: Record) -> dict[str, object]:
        fields = msgspec.to_builtins(record)
        return {name: fields.pop(name) for name in self.columns} | {"details": json.dumps(fields)}


_TABLES = {name: _Table(table) for name, table in metadata.tables.items() if "details" in table.c}


class Store:
    def __init__(self, path: Path) -> None:
        self.on_workspace_dropped: list[Callable[[str], object]] = []
        self._path = path
        self._ballast = path.with_suffix(".ballast")
        if not self._has_room():
            self._ballast.unlink(missing_ok=True)
        path.touch(mode=0o600)
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)), isolation_level="AUTOCOMMIT"
        )
        self._unsynced = False
        with self._reporting():
            self._connection = self._engine.connect()
            # A commit survives the daemon at once, and a power cut after the next `sync`.
            for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=NORMAL"):
                self._connection.exec_driver_sql(f"PRAGMA {pragma}")
            self._migrate()
        self._keep_ballast()

    def load(self, kind: type[R]) -> list[R]:
        table = _TABLES[kind.table]
        rows = self.read(table.select)
        return [
            codec.convert(json.loads(row["details"]) | {name: row[name] for name in table.columns}, kind)
            for row in rows
        ]

    def add(self, record: Record) -> None:
        table = _TABLES[record.table]
        self.write(table.insert, table.row(record))

    def save(self, record: Record) -> None:
        table = _TABLES[record.table]
        self.write(table.update, table.row(record) | {"which": record.id})

    def remove(self, record: Record) -> None:
        self.write(_TABLES[record.table].delete, {"which": record.id})

    def past_usage(self, workspace: str) -> list[tuple[str, float, int, int, float]]:
        """For each size, with its CPUs and memory: how many sandboxes, and how many seconds."""
        shape = usage.c.size, usage.c.cpus, usage.c.memory
        totals = sa.select(*shape, sa.func.count(), sa.func.sum(usage.c.running_seconds)).group_by(*shape)
        rows = self._connection.execute(totals.where(usage.c.workspace == workspace))
        return [(size, cpus, memory, count, seconds) for size, cpus, memory, count, seconds in rows]

    def sync(self) -> None:
        if self._unsynced:
            with self._reporting():
                self._connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
                # The first write after a checkpoint waits for the disk, so it is made here and not in a call.
                self._connection.exec_driver_sql("PRAGMA user_version = 0")
            self._unsynced = False
        self._keep_ballast()

    async def copy_to(self, path: Path) -> None:
        """As the store is when the copy ends. Other calls go on between its steps."""
        # No other connection can read it, and SQLite passes this one's writes on to the copy.
        source = self._connection.connection.driver_connection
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
        self._connection.close()
        self._engine.dispose()

    def has_any(self, table: str, workspace: str) -> bool:
        columns = metadata.tables[table].c
        return bool(self.read(sa.select(columns.id).where(columns.workspace == workspace).limit(1)))

    def drop_workspace(self, workspace: str) -> None:
        """Its own record goes last, so that a crash leaves it there to be dropped again."""
        for table in sorted(metadata.tables.values(), key=lambda table: table.name == "workspaces"):
            self.write(table.delete().where(table.c.workspace == workspace), {})
        for listener in self.on_workspace_dropped:
            listener(workspace)

    def read(
        self, statement: sa.Executable, values: dict[str, object] | None = None
    ) -> Sequence[sa.RowMapping]:
        with self._reporting():
            return self._connection.execute(statement, values).mappings().all()

    def write(self, statement: sa.Executable, values: dict[str, object]) -> sa.CursorResult[Any]:
        self._unsynced = True
        try:
            with self._reporting():
                return self._connection.execute(statement, values)
        except DiskFullError:
            if not self._ballast.exists():
                raise
            self._ballast.unlink()
            return self.write(statement, values)

    def _keep_ballast(self) -> None:
        """Space to give up on a full disk, where deleting a sandbox must still be recorded."""
        if not self._ballast.exists() and self._has_room():
            with contextlib.suppress(OSError), self._ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BALLAST_BYTES)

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

    def _migrate(self) -> None:
        found = None
        if sa.inspect(self._connection).has_table("alembic_version"):
            found = self._connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
        if found == REVISION:
            return
        if found and found > REVISION:
            raise UnsupportedError(f"A newer Crannog wrote {self._path}.", "Upgrade this one.")
        # Imported here, since it takes longer than all the rest of a start.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": self._connection})
        config.set_main_option(
            "script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%")
        )
        self._connection.exec_driver_sql("BEGIN")
        command.upgrade(config, REVISION)
        self._connection.exec_driver_sql("COMMIT")
