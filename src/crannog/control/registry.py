"""Every sandbox of this node, in memory, with each change written through to the store."""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from crannog.control import transitions
from crannog.control.principal import Principal
from crannog.model.errors import SandboxNotFoundError
from crannog.store.database import Store
from crannog.store.records import SandboxRecord


class Entry:
    """A sandbox's record, and what is known of it only while the daemon runs."""

    def __init__(self, record: SandboxRecord) -> None:
        self.record = record
        self.lock = asyncio.Lock()  # Held for a whole transition.
        self.creation: asyncio.Task[None] | None = None

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def is_over(self) -> bool:
        return self.record.status in ("failed", "destroyed")


class Registry:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock
        self._entries: dict[str, Entry] = {}
        self._index: dict[tuple[str, str, str], list[Entry]] = {}
        for record in store.load():
            self._enter(record)

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self._entries.values()))

    def get(self, sandbox_id: str) -> Entry | None:
        return self._entries.get(sandbox_id)

    def holder(self, workspace: str, field: str, value: str | None) -> Entry | None:
        """The sandbox with that name, key or request id. One that is over gives way to one that is not."""
        holders = self._index.get((workspace, field, value or ""), [])
        return min(
            reversed(holders),
            key=lambda entry: (entry.is_over, entry.record.status == "destroyed"),
            default=None,
        )

    def find(self, principal: Principal, reference: str) -> Entry:
        entry = self._entries.get(reference) or self.holder(principal.workspace, "name", reference)
        if not entry or entry.record.workspace != principal.workspace:
            raise SandboxNotFoundError(f"There is no sandbox {reference!r}.", "`crannog ls` lists them.")
        return entry

    def add(self, record: SandboxRecord) -> Entry:
        self._store.add(record)
        return self._enter(record)

    def update(self, entry: Entry, **changes: Any) -> None:
        """Memory changes only if the store did."""
        record = msgspec.structs.replace(entry.record, **changes)
        self._store.save(record)
        entry.record = record

    def transition(self, entry: Entry, event: transitions.Event, **changes: Any) -> None:
        status, kept = transitions.after(entry.record, event)
        self.update(entry, status=status, kept=kept, changed_at=self._clock(), **changes)

    def forget(self, entry: Entry) -> None:
        self._store.remove(entry.id)
        del self._entries[entry.id]
        for key in _keys(entry.record):
            self._index[key].remove(entry)
            if not self._index[key]:
                del self._index[key]

    def _enter(self, record: SandboxRecord) -> Entry:
        entry = self._entries[record.id] = Entry(record)
        for key in _keys(record):
            self._index.setdefault(key, []).append(entry)
        return entry


def _keys(record: SandboxRecord) -> list[tuple[str, str, str]]:
    values = {"name": record.name, "key": record.spec.key, "request_id": record.request_id}
    return [(record.workspace, field, value) for field, value in values.items() if value]
