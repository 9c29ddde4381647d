"""The table of sessions' events. It is also their queue: a message whose turn has not ended is in it."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from crannog.model.sessions import SessionEvent
from crannog.store.database import Store
from crannog.store.schema import session_events as table

_INSERT = table.insert()
_OF_SESSION = table.c.session == sa.bindparam("which")
_NEXT = (
    table.select()
    .where(_OF_SESSION, table.c.id > sa.bindparam("after"))
    .order_by(table.c.id)
    .limit(sa.bindparam("limit"))
)
_OF_TYPE = _OF_SESSION & (table.c.type == sa.bindparam("kind"))
_ONE = table.select().where(_OF_TYPE, table.c.turn == sa.bindparam("number"))
_SENT = sa.select(table.c.mark, table.c.turn).where(_OF_TYPE, table.c.turn > sa.bindparam("after"))


class EventTable:
    """A message's `mark` is its sender's id. Any other says how far the agent's output had been read."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.make_durable = store.sync

    def add(self, workspace: str, session: str, event: SessionEvent, mark: str) -> int:
        """Returns the bytes that it takes."""
        content = json.dumps([event.text, event.data])
        row = {"workspace": workspace, "session": session, "id": event.id, "at": event.at.timestamp()}
        self._store.write(
            _INSERT, row | {"type": event.type, "turn": event.turn or 0, "mark": mark, "content": content}
        )
        return len(content) + len(mark) + 128

    def after(self, session: str, after: int, limit: int) -> list[SessionEvent]:
        return _events(self._store.read(_NEXT, {"which": session, "after": after, "limit": limit}))

    def one(self, session: str, kind: str, turn: int) -> SessionEvent | None:
        rows = self._store.read(_ONE, {"which": session, "kind": kind, "number": turn})
        return next(iter(_events(rows)), None)

    def sent(self, session: str, after: int) -> dict[str, int]:
        """The turns after that one, by their senders' ids."""
        rows = self._store.read(
            _SENT.order_by(table.c.turn), {"which": session, "kind": "message", "after": after}
        )
        return {row["mark"]: row["turn"] for row in rows}

    def last_id(self, session: str) -> int:
        newest = sa.select(sa.func.max(table.c.id).label("id")).where(table.c.session == session)
        return self._store.read(newest)[0]["id"] or 0

    def last_mark(self, session: str) -> str | None:
        marked = table.c.session == session, table.c.type != "message", table.c.mark != ""
        rows = self._store.read(sa.select(table.c.mark).where(*marked).order_by(table.c.id.desc()).limit(1))
        return rows[0]["mark"] if rows else None

    def turns_with(self, session: str, kind: str, after: int) -> list[int]:
        query = sa.select(table.c.turn).where(_OF_TYPE, table.c.turn > after).order_by(table.c.turn)
        return [row["turn"] for row in self._store.read(query, {"which": session, "kind": kind})]

    def drop_some(self, session: str, at_most: int = 2000) -> bool:
        """False once there are none left."""
        oldest = sa.select(table.c.id).where(table.c.session == session).limit(at_most)
        return bool(
            self._store.write(
                table.delete().where(table.c.session == session, table.c.id.in_(oldest)), {}
            ).rowcount
        )


def _events(rows: Sequence[sa.RowMapping]) -> list[SessionEvent]:
    return [
        SessionEvent(
            row["id"],
            datetime.fromtimestamp(row["at"], UTC),
            row["type"],
            row["turn"] or None,
            *json.loads(row["content"]),
        )
        for row in rows
    ]
