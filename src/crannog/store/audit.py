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

    def newest(
        self, workspace: str, limit: int, before: int | None, since: float, **equal: str | None
    ) -> list[AuditEntry]:
        """`target` matches a name, or a sandbox's id."""
        wanted = [audit.c.workspace == workspace, audit.c.at >= since]
        wanted += [] if before is None else [audit.c.id < before]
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

    def drop_older_than(self, moment: float, at_most: int = 5000) -> None:
        oldest = sa.select(audit.c.id).order_by(audit.c.id).limit(at_most)
        self._store.write(audit.delete().where(audit.c.id.in_(oldest), audit.c.at < moment), {})
