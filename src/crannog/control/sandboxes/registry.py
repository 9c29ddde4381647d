"""Every sandbox of this node, in memory, with each change written through to the store."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from crannog.control.lifecycle import deadlines, transitions
from crannog.control.principal import Need, Principal
from crannog.control.sandboxes.events import Events
from crannog.control.sandboxes.name_index import NameIndex
from crannog.control.sandboxes.sorted_entries import SortedEntries, place
from crannog.model.errors import CrannogError, SandboxNotFoundError
from crannog.model.sandbox import SandboxSpec
from crannog.store.database import Store
from crannog.store.records import UNWATCHED, Record, SandboxRecord, UsageRecord

_OF_THE_MEMBER = ("id", "rootfs", "generation", "contexts", "isolation", "can_save", "pod_place")
_OFTEN_EQUAL = (
    "rootfs",
    "limits",
    "outfit",
    "workspace",
    "owner",
    "node",
    "profile",
    "recipe",
    "provider",
    "image",
)


class Entry:
    """A sandbox's record, and what is known of it only while the daemon runs."""

    def __init__(self, record: SandboxRecord) -> None:
        self.record = record
        self.lock = asyncio.Lock()  # Held for a whole transition.
        self.creation: asyncio.Task[None] | None = None
        self.renewal: asyncio.Task[None] | None = None
        self.failed_recipe = ""  # A version of its profile that it could not be moved onto.
        self.transfers = 0  # File operations under way, which a pause would leave hanging.
        self.cells = 0  # Calls of the interpreter under way. Its kernels are background processes.
        self.restart_untold = False  # It woke from disk, and no client has been told.
        self.started_at = 0.0
        self.reading: asyncio.Timeout | None = None  # While it is held still for a snapshot or a diff.
        self.saves = 0  # Each breaks every stream to its guest, though its processes may go on.
        self._is_being_saved = False
        self._changed: asyncio.Event | None = None  # Few need one, and it is most of an entry's size.

    @contextlib.contextmanager
    def being_saved(self) -> Iterator[None]:
        """Until the record says what became of its processes."""
        self._is_being_saved = True
        try:
            yield
        finally:
            self._is_being_saved = False
            self.announce()

    async def until_settled(self, *, through_sleep: bool = False) -> None:
        """Until no save is under way; with `through_sleep`, until saved processes are back or gone."""
        while self._is_being_saved or (through_sleep and self.is_saved):
            self._changed = self._changed or asyncio.Event()
            await self._changed.wait()

    def announce(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed.clear()

    @property
    def is_saved(self) -> bool:
        """Hibernated with its processes."""
        return self.record.kept == "disk" and self.record.saved_memory is not None

    def cut_reading_short(self) -> None:
        if self.reading and not self.reading.expired():
            self.reading.reschedule(0)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def is_over(self) -> bool:
        return self.record.status in ("failed", "destroyed")

    @property
    def is_dormant(self) -> bool:
        """Hibernated, with nothing in its record that calls for the daemon until someone asks."""
        record = self.record
        is_doomed = record.on_timeout == "delete" or (record.e2b and record.e2b.retention)
        return (
            transitions.state_of(record) == transitions.HIBERNATED
            and record.role == "user"
            and record.holder in (None, UNWATCHED)
            and not (is_doomed and record.expires_at is not None)
            and not (record.ports or record.is_restoring or self.lock.locked())
        )


class Registry:
    def __init__(self, store: Store, events: Events, clock: Callable[[], float]) -> None:
        self._store = store
        self._events = events
        self._clock = clock
        self._entries: dict[str, Entry] = {}
        self._index: NameIndex[Entry] = NameIndex()
        self._unsaved: set[str] = set()
        self._by_age: SortedEntries[Entry] = SortedEntries()
        self._active: dict[str, Entry] = {}
        self.on_change: list[Callable[[Entry], object]] = []  # Of any field, and when it comes or goes.
        self.awaits_checkpoint: Callable[[Entry], bool] = lambda _entry: False
        for record in store.load(SandboxRecord, _sharing()):
            self._enter(Entry(record))

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self._entries.values()))

    def active(self) -> list[Entry]:
        """All but the dormant, which pile up without limit. What runs often must look only at these."""
        self._active = {
            name: entry
            for name, entry in self._active.items()
            if not entry.is_dormant or self.awaits_checkpoint(entry)
        }
        return list(self._active.values())

    def rouse(self, entry: Entry) -> None:
        """It is among the active for as long as its lock is held."""
        if self._entries.get(entry.id) is entry:
            self._active[entry.id] = entry

    def in_workspace(self, workspace: str, after: str = "") -> Iterator[Entry]:
        """Of any role, oldest first, from a `place` on. Nothing may be awaited while it is read."""
        return self._by_age.after(workspace, after)

    def candidates(self, principal: Principal, statuses: Collection[str], after: str = "") -> Iterator[Entry]:
        """As `in_workspace`. If there are `statuses`, it may leave out those that have another."""
        if not statuses or "paused" in statuses:
            return self.in_workspace(principal.workspace, after)
        own = (entry for entry in self.active() if entry.record.workspace == principal.workspace)
        places = {place(entry.record.created_at, entry.id): entry for entry in own}
        return (places[where] for where in sorted(places) if where > after)

    def of(self, principal: Principal) -> list[Entry]:
        return [entry for entry in self.in_workspace(principal.workspace) if is_visible(entry, principal)]

    def get(self, sandbox_id: str) -> Entry | None:
        return self._entries.get(sandbox_id)

    def holder(self, principal: Principal, field: str, value: str | None) -> Entry | None:
        """The sandbox with that name, key or request id. One that is over gives way to one that is not."""
        holders = self._index.find(principal.workspace, principal.member, field, value or "")
        return min(
            reversed(holders),
            key=lambda entry: (entry.is_over, entry.record.status == "destroyed"),
            default=None,
        )

    def find(self, principal: Principal, reference: str, need: Need = "open") -> Entry:
        entry = self._entries.get(reference) or self.holder(principal, "name", reference)
        if not entry or not _is_for(entry, principal):
            raise SandboxNotFoundError(f"There is no sandbox {reference!r}.", "`crannog ls` lists them.")
        principal.insist(need, entry.record)
        return entry

    def add(self, record: SandboxRecord) -> Entry:
        self._store.add(record)
        self._events.publish(record, "create")
        return self._enter(Entry(record))

    def reassign(self, member: Entry, wanted: SandboxRecord, *, is_ready: bool) -> None:
        """A pool's member takes on all of `wanted` but its id, so its age and usage start now."""
        kept = {field: getattr(member.record, field) for field in _OF_THE_MEMBER}
        record = msgspec.structs.replace(
            wanted, name=member.id if wanted.name == wanted.id else wanted.name, **kept
        )
        if is_ready:
            record.status, record.expires_at = "running", deadlines.term_on_start(record, record.changed_at)
        self._store.save(record)
        self._unlist(member)
        member.record = record
        self._enter(member)
        self._events.publish(record, "create")
        if is_ready:
            self._events.publish(record, "start")

    def update(self, entry: Entry, *, is_fact: bool = False, **changes: Any) -> None:
        """Memory changes only if the store did, except for a fact, which the next `flush` then records."""
        record = msgspec.structs.replace(entry.record, **changes)
        try:
            self._store.save(record)
        except CrannogError:
            if not is_fact:
                raise
            self._unsaved.add(entry.id)
        entry.record = record
        self._tell(entry)
        entry.announce()

    def rename(self, entry: Entry, name: str, **changes: Any) -> None:
        record = msgspec.structs.replace(entry.record, name=name, **changes)
        self._store.save(record)
        self._unlist(entry)
        entry.record = record
        self._enter(entry)

    def transition(
        self, entry: Entry, event: transitions.Event, at: float | None = None, **changes: Any
    ) -> None:
        """`at` is when it really happened, if that was before now. `changes` are as for `update`."""
        record, now = entry.record, self._clock() if at is None else at
        status, kept = transitions.after(record, event)
        seconds = transitions.running_seconds(record, now)
        if status == "running":
            changes["expires_at"] = deadlines.term_on_start(record, now)
        self.update(entry, status=status, kept=kept, changed_at=now, running_seconds=seconds, **changes)
        self._events.publish(entry.record, event)

    def note(self, entry: Entry, **changes: Any) -> None:
        """For what changes with every call. The store hears of it at the next `flush`."""
        for field, value in changes.items():
            setattr(entry.record, field, value)
        self._unsaved.add(entry.id)
        self._tell(entry)

    def note_use(self, entry: Entry) -> None:
        now = self._clock()
        self.note(entry, used_at=now, active_at=now)

    def make_durable(self) -> None:
        self._store.sync()

    def flush(self) -> None:
        for sandbox_id in list(self._unsaved):
            if entry := self._entries.get(sandbox_id):
                self._store.save(entry.record)
            self._unsaved.discard(sandbox_id)

    def forget(self, entry: Entry) -> None:
        """Only what it used is kept."""
        if entry.id in self._entries:
            self._keep_usage(entry.record)
            self._store.remove(entry.record)
            self._unlist(entry)

    def bury(self, entry: Entry) -> None:
        """As `forget`, for all but its node."""
        if entry.id in self._entries:
            self._keep_usage(entry.record)
            tombstone = msgspec.structs.replace(
                entry.record, role="tombstone", spec=SandboxSpec(), outfit=None
            )
            self._store.save(tombstone)
            self._unlist(entry)
            self._enter(Entry(tombstone))

    def _keep_usage(self, record: SandboxRecord) -> None:
        if record.generation and record.role == "user":
            common, limits = (
                {field: getattr(record, field) for field in Record.__struct_fields__},
                record.limits,
            )
            used = UsageRecord(
                **common,
                size=limits.name,
                cpus=limits.cpus,
                memory=limits.memory,
                running_seconds=record.running_seconds,
            )
            self._store.remove(used)  # A crash may have come before the sandbox's own record went.
            self._store.add(used)

    def _enter(self, entry: Entry) -> Entry:
        self._entries[entry.id] = entry
        self._index.add(entry.record, entry)
        self._by_age.add(entry.record.workspace, place(entry.record.created_at, entry.id), entry)
        self._tell(entry)
        return entry

    def _unlist(self, entry: Entry) -> None:
        del self._entries[entry.id]
        self._index.remove(entry.record, entry)
        self._by_age.remove(entry.record.workspace, place(entry.record.created_at, entry.id))
        self._active.pop(entry.id, None)
        self._tell(entry)

    def _tell(self, entry: Entry) -> None:
        self.rouse(entry)
        for listener in self.on_change:
            listener(entry)


def is_visible(entry: Entry, principal: Principal) -> bool:
    return _is_for(entry, principal) and principal.may("read", entry.record)


def _sharing() -> Callable[[SandboxRecord], None]:
    """Has a record use the very objects of the last one where they are equal, as most are."""
    last: dict[str, object] = {}

    def share(record: SandboxRecord) -> None:
        for field in _OFTEN_EQUAL:
            if (value := getattr(record, field)) == last.get(field):
                setattr(record, field, last.get(field))
            else:
                last[field] = value

    return share


def _is_for(entry: Entry, principal: Principal) -> bool:
    return entry.record.workspace == principal.workspace and entry.record.role == "user"
