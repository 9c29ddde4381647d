"""The store: SQLite, brought up to date when it is opened."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec
import sqlalchemy as sa

from crannog.model import codec
from crannog.model.errors import CrannogError, DiskFullError, UnsupportedError
from crannog.store.records import SandboxRecord
from crannog.store.schema import REVISION, sandboxes

_COLUMNS = [str(column.name) for column in sandboxes.columns if column.name != "details"]
_INSERT = sandboxes.insert()
_UPDATE = sandboxes.update().where(sandboxes.c.id == sa.bindparam("which"))
_DELETE = sandboxes.delete().where(sandboxes.c.id == sa.bindparam("which"))


class Store:
    def __init__(self, path: Path) -> None:
        self._path = path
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

    def load(self) -> list[SandboxRecord]:
        rows = self._connection.execute(sandboxes.select().order_by(sandboxes.c.created_at)).mappings()
        return [
            codec.convert(json.loads(row["details"]) | {name: row[name] for name in _COLUMNS}, SandboxRecord)
            for row in rows
        ]

    def add(self, record: SandboxRecord) -> None:
        self._write(_INSERT, _row(record))

    def save(self, record: SandboxRecord) -> None:
        self._write(_UPDATE, _row(record) | {"which": record.id})

    def remove(self, sandbox_id: str) -> None:
        self._write(_DELETE, {"which": sandbox_id})

    def sync(self) -> None:
        if self._unsynced:
            with self._reporting():
                self._connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").close()
            self._unsynced = False

    def close(self) -> None:
        self._connection.close()
        self._engine.dispose()

    def _write(self, statement: sa.Executable, values: dict[str, object]) -> None:
        with self._reporting():
            self._connection.execute(statement, values)
        self._unsynced = True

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


def _row(record: SandboxRecord) -> dict[str, object]:
    fields = msgspec.to_builtins(record)
    return {name: fields.pop(name) for name in _COLUMNS} | {"details": json.dumps(fields)}
