"""Every session's record, and the conversations of those that have been used since the daemon's start."""

import asyncio
from collections.abc import Callable, Iterator

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.resources.admission import Admission
from crannog.control.sessions.conversation import Conversation
from crannog.control.sessions.drivers import Drivers
from crannog.control.sessions.housing import Housing
from crannog.control.sessions.transcript import Transcript
from crannog.model.errors import SessionNotFoundError
from crannog.model.tools import McpServer
from crannog.store.agents import SessionRecord
from crannog.store.database import Store
from crannog.store.session_events import EventTable


class Roster:
    def __init__(
        self,
        store: Store,
        lifecycle: Lifecycle,
        housing: Housing,
        drivers: Drivers,
        admission: Admission,
        clock: Callable[[], float],
    ) -> None:
        self.active: dict[str, Conversation] = {}
        self._store = store
        self._events = EventTable(store)
        self._lifecycle = lifecycle
        self._housing = housing
        self._drivers = drivers
        self._admission = admission
        self._clock = clock
        self._records: dict[str, SessionRecord] = {}
        self._index: dict[tuple[str, ...], SessionRecord] = {}
        for record in store.load(SessionRecord):
            self._enter(record)

    def __iter__(self) -> Iterator[SessionRecord]:
        return iter(list(self._records.values()))

    def get(self, session_id: str | None) -> SessionRecord | None:
        return self._records.get(session_id or "")

    def named(self, workspace: str, reference: str | None) -> SessionRecord | None:
        return self._index.get((workspace, reference or ""))

    def requested(self, workspace: str, member: str, request_id: str | None) -> SessionRecord | None:
        return self._index.get((workspace, member, request_id or ""))

    def is_open(self, session_id: str) -> bool:
        return session_id in self._records and not self._records[session_id].ended

    def pinned_skills(self) -> list[tuple[str, str]]:
        """A session may outlive the revision that it has them from."""
        kits = [(each.workspace, each.outfit.toolkit) for each in self._records.values()]
        return [(workspace, checksum) for workspace, kit in kits if kit for checksum in kit.skills.values()]

    def pinned_servers(self, workspace: str) -> list[McpServer]:
        kits = [each.outfit.toolkit for each in self._records.values() if each.workspace == workspace]
        return [server for kit in kits if kit for server in kit.mcp.values()]

    def bytes_stored(self, workspace: str) -> int:
        return sum(each.stored_bytes for each in self._records.values() if each.workspace == workspace)

    def has_unfinished_turns(self, record: SessionRecord) -> bool:
        return bool(self._events.turns_with(record.id, "message", record.settled))

    def add(self, record: SessionRecord) -> None:
        self._store.add(record)
        self._enter(record)

    def conversation(self, record: SessionRecord) -> Conversation:
        """An ended session's is not kept."""
        if found := self.active.get(record.id):
            return found
        transcript = Transcript(self._events, record, self._clock, self._admission.has_disk)
        made = Conversation(record, transcript, self._store, self._lifecycle, self._housing, self._drivers)
        if not record.ended:
            self.active[record.id] = made
        return made

    async def remove(self, record: SessionRecord) -> None:
        """Its record goes last, so that a crash leaves it there to be removed again."""
        while self._events.drop_some(record.id):
            await asyncio.sleep(0)
        self._store.remove(record)
        if conversation := self.active.pop(record.id, None):
            conversation.transcript.turn_away(SessionNotFoundError(f"The session {record.name} was removed."))
        if self._records.pop(record.id, None):
            for key in _keys(record):
                del self._index[key]

    def _enter(self, record: SessionRecord) -> None:
        self._records[record.id] = record
        self._index |= dict.fromkeys(_keys(record), record)


def _keys(record: SessionRecord) -> set[tuple[str, ...]]:
    keys: set[tuple[str, ...]] = {(record.workspace, record.id), (record.workspace, record.name)}
    return keys | {(record.workspace, record.owner, record.request_id)} if record.request_id else keys
