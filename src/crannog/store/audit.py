"""The audit log's table."""

from datetime import UTC, datetime

import sqlalchemy as sa

from crannog.model.people import AuditEntry
from crannog.store.database import Store
from crannog.store.schema import audit

_INSERT = audit.insert()
_AMEND = audit.update().where(audit.c.id == sa.bindparam("which"))


class AuditTable:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, **row: object) -> int:
        key = self._store.write(_INSERT, row).inserted_primary_key
        assert key
        return int(key[0])

    def amend(self, entry_id: int, **changes: object) -> None:
        self._store.write(_AMEND, {"which": entry_id, **changes})

    def span(self) -> range:
        """Of the ids."""
        ends = [sa.select(end(audit.c.id).label("id")) for end in (sa.func.min, sa.func.max)]
        first, last = (self._store.read(end)[0]["id"] for end in ends)
        return range(0) if first is None else range(first, last + 1)

    def newest(
        self, workspace: str, limit: int, ids: range, since: float, **equal: str | None
    ) -> list[AuditEntry]:
        """`target` matches a name, or a sandbox's id."""
        wanted = [audit.c.workspace == workspace, audit.c.at >= since]
        wanted += [audit.c.id >= ids.start, audit.c.id < ids.stop]
        for name, value in equal.items():
            if value is not None:
                also = audit.c.sandbox == value if name == "target" else sa.false()
                wanted.append(sa.or_(audit.c[name] == value, also))
        rows = self._store.read(audit.select().where(*wanted).order_by(audit.c.id.desc()).limit(limit))
        plain = [name for name in AuditEntry.__struct_fields__ if name != "at"]
        return [
            AuditEntry(at=datetime.fromtimestamp(row["at"], UTC), **{name: row[name] for name in plain})
            for row in rows
        ]

    def drop_older_than(self, moment: float, at_most: int) -> int:
        """How many it has dropped."""
        oldest = sa.select(audit.c.id).order_by(audit.c.id).limit(at_most)
        return self._store.write(
            audit.delete().where(audit.c.id.in_(oldest), audit.c.at < moment), {}
        ).rowcount
