"""A session's sandbox: making it, waking it, and the checkpoints from which another can be made."""

import asyncio
from collections.abc import Awaitable, Callable

import msgspec

from crannog.control.guests.guests import Guests
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import HIBERNATED, state_of
from crannog.control.names import new_id
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.sandboxes.sandboxes import Sandboxes
from crannog.control.sessions.transcript import Transcript
from crannog.control.snapshots.snapshot_copies import SnapshotCopies
from crannog.control.snapshots.snapshots import Snapshots
from crannog.control.snapshots.storage import Storage
from crannog.model.errors import ConflictError, CrannogError, UnreachableError
from crannog.model.providers import AUTO, CLOUD, DECLARATIONS
from crannog.store.agents import Checkpoint, SessionRecord
from crannog.store.database import Store
from crannog.store.records import SandboxRecord

_NOTICE_SECONDS = 3
_SLOW = "The sandbox is being made. Its image, setup and agent take a while, the first time."


def owner_of(session: SessionRecord) -> Principal:
    """What they may ask for was checked when the session started."""
    return Principal(session.workspace, session.owner)


def is_saved(session: SessionRecord, entry: Entry) -> bool:
    """Its checkpoint holds all that the sandbox does."""
    stopped = session.checkpoint and session.checkpoint.stopped
    return stopped == (entry.id, entry.record.generation)


class Housing:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        blueprints: Blueprints,
        sandboxes: Sandboxes,
        guests: Guests,
        snapshots: Snapshots,
        copies: SnapshotCopies,
        storage: Storage | None,
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._blueprints = blueprints
        self._sandboxes = sandboxes
        self._guests = guests
        self._snapshots = snapshots
        self._copies = copies
        self._storage = storage
        self._clock = clock
        self.on_left: list[Callable[[Entry], None]] = []  # By its session, which goes on in another.
        self.on_ready: list[Callable[[SessionRecord, Entry], Awaitable[None]]] = []

    def sandbox_of(self, session: SessionRecord, *, even_if_let_go: bool = False) -> Entry | None:
        entry = self._registry.holder(owner_of(session), "name", session.id)
        return entry if entry and not entry.is_over and (entry.record.session or even_if_let_go) else None

    def is_lost(self, entry: Entry) -> bool:
        return self._fleet.of(entry.record).kind == "absent"

    def outage_of(self, session: SessionRecord) -> CrannogError | None:
        node = self._fleet.get(session.bound_to) if session.bound_to else None
        return node.offline_error() if node and node.kind != "absent" and not node.online.is_set() else None

    def bind(self, session: SessionRecord, wanted: str | None) -> None:
        """To a provider, for good."""
        owner = owner_of(session)
        if session.provider:
            if wanted not in (None, AUTO, session.provider) and (
                wanted != CLOUD or session.provider not in DECLARATIONS
            ):
                raise ConflictError(
                    f"The session {session.name} is bound to the provider {session.provider}."
                )
            return
        spec = msgspec.structs.replace(session.spec, provider=wanted or session.spec.provider)
        sandbox = self._blueprints.checked(owner, spec, session.outfit, is_session=True)
        self._store.save(msgspec.structs.replace(session, provider=sandbox.provider, bound_to=sandbox.node))
        session.provider, session.bound_to = sandbox.provider, sandbox.node

    async def ready(self, session: SessionRecord, transcript: Transcript) -> Entry:
        entry = self.sandbox_of(session)
        if not entry or self.is_lost(entry):
            entry = await self._replace(session, transcript)
        await self._fleet.of(entry.record).until_online(0)
        for listener in self.on_ready:
            await listener(session, entry)
        await self._guests.wake(owner_of(session), entry.id)
        return entry

    async def checkpoint(self, session: SessionRecord, entry: Entry) -> Checkpoint:
        """The one before it goes only once this one is on disk, and in the storage if there is one."""
        owner, generation, turns = owner_of(session), entry.record.generation, session.settled
        conversation, was_stopped = session.conversation, state_of(entry.record) == HIBERNATED
        async with self._snapshots.layers.captured(entry) as (rootfs, size):
            name = new_id(f"{session.name[:36]}-checkpoint")
            made = self._snapshots.add(
                owner,
                name,
                entry.record.node,
                session.id,
                entry.record.image,
                rootfs,
                size,
                session=session.id,
                provider=entry.record.provider,
            )
        await self._snapshots.sync()
        if self._storage:
            try:
                await self._storage.keep(self._snapshots.get(made.id))
            except BaseException:
                self._snapshots.drop(made.id)
                raise
        stopped = (entry.id, generation) if was_stopped else None
        checkpoint = Checkpoint(made.id, self._clock(), turns, conversation, stopped)
        self._store.save(msgspec.structs.replace(session, checkpoint=checkpoint, failure=None))
        session.checkpoint, session.failure = checkpoint, None
        self._store.sync()
        self._snapshots.drop_checkpoints(owner, session.id, but=made.id)
        return checkpoint

    async def let_go(self, session: SessionRecord) -> None:
        """Its sandbox stays, stopped, as one like any other."""
        self._drop_left_behind(session)
        if entry := self.sandbox_of(session):
            await self._lifecycle.stop_anywhere(entry)
            self._registry.update(entry, session=None)

    async def clear(self, session: SessionRecord) -> None:
        self._drop_left_behind(session)
        if entry := self.sandbox_of(session):
            await self._lifecycle.destroy(entry)

    def inherit_rules(self, session: SessionRecord, entry: Entry) -> None:
        """Its next sandbox must not be allowed what this one was denied on the way."""
        network, bounded = entry.record.spec.network, entry.record.bounded
        if not session.ended and (network, bounded) != (session.spec.network, session.bounded):
            session.spec, session.bounded = msgspec.structs.replace(session.spec, network=network), bounded
            self._store.save(session)

    def drop_checkpoints(self, session: SessionRecord) -> None:
        self._snapshots.drop_checkpoints(owner_of(session), session.id)
        session.checkpoint = None

    def _drop_left_behind(self, session: SessionRecord) -> None:
        if session.ended and session.left_behind:
            session.left_behind = None
            self._store.save(session)

    async def _replace(self, session: SessionRecord, transcript: Transcript) -> Entry:
        owner, checkpoint = owner_of(session), session.checkpoint
        failed = self._registry.holder(owner, "name", session.id)
        if failed and failed.record.status == "failed":
            await self._lifecycle.destroy(failed)
        if left := self.sandbox_of(session):
            self.inherit_rules(session, left)
        record = self._successor(session, left)
        slow = asyncio.get_running_loop().call_later(_NOTICE_SECONDS, transcript.note, _SLOW)
        try:
            if left and record.copy_of:  # If the checkpoint cannot be had, the session stays as it is.
                await self._copies.on(self._fleet.of(record), record.copy_of)
            if left:
                await self._lifecycle.stop_anywhere(left)
                for listener in self.on_left:
                    listener(left)
                self._registry.rename(left, new_id(f"{session.name[:40]}-left"), session=None)
            session.provider, session.bound_to = record.provider, record.node
            session.conversation, session.process = checkpoint.conversation if checkpoint else None, None
            self._store.save(session)
            entry = await self._sandboxes.realise(record)
        finally:
            slow.cancel()
        if checkpoint or transcript.place:
            transcript.note(_about_replacement(session, left), sandbox=entry.id)
        return entry

    def _successor(self, session: SessionRecord, left: Entry | None) -> SandboxRecord:
        """`left` is its sandbox on a node that is lost."""
        checkpoint, provider = session.checkpoint, session.provider
        if session.bound_to and (node := self._fleet.get(session.bound_to)).kind == "absent":
            if provider not in DECLARATIONS:
                way_on = (
                    f"A new session can start from the snapshot {checkpoint.snapshot}." if checkpoint else ""
                )
                raise ConflictError(
                    f"The runner {provider} is gone, and a session never moves into another network.", way_on
                )
            if left and not checkpoint:
                raise UnreachableError(f"The session has no checkpoint yet. {node.offline_error().message}")
            if all(each.name != provider for each in self._fleet.known_to(session.workspace)):
                provider = CLOUD
        spec = msgspec.structs.replace(session.spec, provider=provider)
        if checkpoint:
            spec = msgspec.structs.replace(spec, image=None, snapshot=checkpoint.snapshot)
        record = self._blueprints.checked(owner_of(session), spec, session.outfit, is_session=True)
        record.name, record.session, record.bounded = session.id, session.id, session.bounded
        return record


def _about_replacement(session: SessionRecord, left: Entry | None) -> str:
    if not (checkpoint := session.checkpoint):
        return "The sandbox was deleted before any checkpoint, so the files and the agent start afresh."
    missing = f", which ends at turn {checkpoint.turns}" if checkpoint.turns < session.settled else ""
    if left:
        return (
            f"The sandbox's machine is gone. A new one has the last checkpoint{missing}. "
            f"The old one is kept as {left.record.name}, should that machine return."
        )
    return f"The sandbox was gone. A new one has the last checkpoint{missing}."
