"""The sandboxes that E2B's API made. It sees no others, so it reaches no host directory.

One whose term has run out is gone if that deletes it, and otherwise paused. To pause one is to end its term.
Whether it is frozen or hibernated within its term is not E2B's business: any use wakes it.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec

from crannog.control.e2b.tokens import Tokens, for_access, key_id_of
from crannog.control.lifecycle import deadlines
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Need, Principal
from crannog.control.sandboxes.registry import Entry, Registry, is_visible
from crannog.control.sandboxes.sorted_entries import SortedEntries, place
from crannog.model.errors import SandboxNotFoundError
from crannog.model.settings import Settings
from crannog.store.records import E2bRecord, SandboxRecord

_MAX_KEYS = 32


def e2b_of(record: SandboxRecord) -> E2bRecord:
    assert record.e2b
    return record.e2b


def place_of(record: SandboxRecord) -> str:
    return place(e2b_of(record).started_at, record.id)


class E2bSandboxes:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        tokens: Tokens,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._tokens = tokens
        self._settings = settings
        self.clock = clock
        self._by_start: SortedEntries[Entry] = SortedEntries()
        self._places: dict[str, str] = {}
        for entry in sorted(
            (each for each in registry if each.record.e2b), key=lambda each: place_of(each.record)
        ):
            self._file(entry)
        registry.on_change.append(self._file)

    def get(self, sandbox_id: str) -> Entry | None:
        """Whoever asks."""
        entry = self._registry.get(sandbox_id)
        return entry if entry and self._is_there(entry) else None

    def find(self, principal: Principal, sandbox_id: str, need: Need = "open") -> Entry:
        entry = self.get(sandbox_id)
        if not entry or entry.record.workspace != principal.workspace:
            raise SandboxNotFoundError(f"The sandbox {sandbox_id[:64]!r} was not found.")
        principal.insist(need, entry.record)
        return entry

    def select(
        self, principal: Principal, after: str = "", *, newest_first: bool = False
    ) -> Iterator[SandboxRecord]:
        """By their last start, from a `place_of` on. Nothing may be awaited while it is read."""
        entries = self._by_start.after(principal.workspace, after, backwards=newest_first)
        return (entry.record for entry in entries if self._is_there(entry) and is_visible(entry, principal))

    def is_paused(self, record: SandboxRecord) -> bool:
        return record.on_timeout == "stop" and self._has_run_out(record)

    def adopt(self, principal: Principal, sandbox_id: str, e2b: E2bRecord, **changes: Any) -> Entry:
        """For one that has just been made. A repeated request changes nothing."""
        entry = self._registry.find(principal, sandbox_id, "own")
        if not entry.record.e2b:
            if e2b.is_public:
                self._fleet.of(entry.record).require("public_ports")
            e2b = msgspec.structs.replace(e2b, keys=(key_id_of(principal),))
            self._registry.update(entry, e2b=e2b, **changes)
        self.note_key(principal, entry)
        return entry

    def amend(self, entry: Entry, **changes: Any) -> None:
        if (e2b := msgspec.structs.replace(e2b_of(entry.record), **changes)) != entry.record.e2b:
            self._registry.update(entry, e2b=e2b)

    def note_key(self, principal: Principal, entry: Entry) -> None:
        """Before it is given the sandbox's tokens."""
        if (key_id := key_id_of(principal)) not in (keys := e2b_of(entry.record).keys):
            self.amend(entry, keys=(*keys[1 - _MAX_KEYS :], key_id))

    def access_tokens(self, only: str | None = None) -> Iterator[tuple[str, str]]:
        """Each that was given out, after its sandbox's id. A signed URL names neither."""
        for entry in filter(None, [self._registry.get(only)]) if only else self._registry:
            if self._is_there(entry):
                for key_id in e2b_of(entry.record).keys:
                    yield entry.id, self._tokens.token(key_id, for_access(entry.id))

    async def resume(self, entry: Entry, wake: Callable[[], Awaitable[object]] | None = None) -> None:
        """A term begins anew on waking, so the pause that is due is carried out first."""
        await self._lifecycle.apply(
            entry, lambda: deadlines.next_step(entry.record, self._settings, self.clock())[0]
        )
        self._registry.note_use(entry)
        await (wake() if wake else self._lifecycle.wake(entry))
        self.amend(entry, started_at=self.clock(), keeps=e2b_of(entry.record).auto_pause or "memory")

    def _file(self, entry: Entry) -> None:
        record = entry.record
        where = place_of(record) if record.e2b and self._registry.get(entry.id) is entry else None
        if where != self._places.get(entry.id):
            if earlier := self._places.pop(entry.id, None):
                self._by_start.remove(record.workspace, earlier)
            if where:
                self._places[entry.id] = where
                self._by_start.add(record.workspace, where, entry)

    def _is_there(self, entry: Entry) -> bool:
        record = entry.record
        is_doomed = record.on_timeout == "delete" and self._has_run_out(record)
        return bool(record.e2b) and record.role == "user" and not (entry.is_over or is_doomed)

    def _has_run_out(self, record: SandboxRecord) -> bool:
        return record.expires_at is not None and record.expires_at <= self.clock()
