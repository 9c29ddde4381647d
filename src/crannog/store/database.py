"""The store: records in SQLite or PostgreSQL, brought up to date when it is opened."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec
import sqlalchemy as sa

from crannog.model import codec
from crannog.store.records import Record
from crannog.store.schema import metadata, usage
from crannog.store.sqlite import SqliteFile

R = TypeVar("R", bound=Record)

_AT_ONCE = 1000


class Database(Protocol):
    def read(self, statement: sa.Executable, values: dict[str, object] | None) -> Sequence[sa.RowMapping]: ...

    def write(self, statement: sa.Executable, values: dict[str, object]) -> sa.CursorResult[Any]: ...

    def sync(self) -> None:
        """A write outlives the daemon at once, and a failure of the database's machine after this."""

    async def sync_aside(self) -> None:
        """As `sync`, while other calls go on."""

    def confirm(self) -> None:
        """Does not return if another server may be leading."""

    async def copy_to(self, path: Path) -> None:
        """As an SQLite file, of one instant. Other calls go on meanwhile."""

    def close(self) -> None: ...


class _Table:
    """Statements are built once, since building one takes longer than running it."""

    def __init__(self, table: sa.Table) -> None:
        self._all_columns = [str(column.name) for column in table.columns]
        self.columns = [name for name in self._all_columns if name != "details"]
        self.first = table.select().order_by(table.c.id).limit(_AT_ONCE)
        self.next = self.first.where(table.c.id > sa.bindparam("after"))
        self.insert = table.insert()
        self.update = table.update().where(table.c.id == sa.bindparam("which"))
        self.delete = table.delete().where(table.c.id == sa.bindparam("which"))

    def row(self, record: Record) -> dict[str, object]:
        fields = msgspec.to_builtins(record)
        return {name: fields.pop(name) for name in self.columns} | {"details": json.dumps(fields)}

    def record(self, row: sa.RowMapping, kind: type[R]) -> R:
        columns: dict[str, Any] = dict(zip(self._all_columns, row.values(), strict=True))
        details = columns.pop("details")
        parts = details[1:-1].encode(), codec.encode_compactly(columns)[1:-1]
        return codec.decode(b"{%b}" % b",".join(filter(None, parts)), kind)


_TABLES = {name: _Table(table) for name, table in metadata.tables.items() if "details" in table.c}


class Store:
    def __init__(self, place: Path | Database) -> None:
        self.on_workspace_dropped: list[Callable[[str], object]] = []
        self._database = database = SqliteFile(place) if isinstance(place, Path) else place
        self.write, self.sync, self.confirm = database.write, database.sync, database.confirm
        self.copy_to, self.close, self.sync_aside = database.copy_to, database.close, database.sync_aside

    def load(self, kind: type[R], compact: Callable[[R], None] = lambda _: None) -> list[R]:
        """Oldest first. `compact` gets each as it is read, so that no more than that is ever held."""
        table = _TABLES[kind.table]
        records: list[R] = []
        rows = self.read(table.first)
        while True:
            for row in rows:
                records.append(table.record(row, kind))
                compact(records[-1])
            if len(rows) < _AT_ONCE:
                return sorted(records, key=lambda record: record.created_at)
            rows = self.read(table.next, {"after": rows[-1]["id"]})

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
        seconds = sa.func.sum(usage.c.running_seconds).label("seconds")
        totals = sa.select(*shape, sa.func.count().label("count"), seconds).group_by(*shape)
        rows = self.read(totals.where(usage.c.workspace == workspace))
        return [(row["size"], row["cpus"], row["memory"], row["count"], row["seconds"]) for row in rows]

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
        return self._database.read(statement, values)
