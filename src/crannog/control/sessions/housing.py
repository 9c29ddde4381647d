"""A session's sandbox: making it, waking it, and the checkpoints from which another can be made."""

import asyncio
from collections.abc import Callable

import msgspec

from crannog.control.blueprints import Blueprints
from crannog.control.guests import Guests
from crannog.control.lifecycle import Lifecycle
from crannog.control.names import new_id
from crannog.control.nodes.base import RUNNER
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.registry import Entry, Registry
from crannog.control.sandboxes import Sandboxes
from crannog.control.sessions.transcript import Transcript
from crannog.control.snapshots import Snapshots
from crannog.control.transitions import HIBERNATED, state_of
from crannog.model.errors import ConflictError, CrannogError
from crannog.model.providers import AUTO, CLOUD
from crannog.store.agents import Checkpoint, SessionRecord
from crannog.store.database import Store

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
        self._clock = clock

    def sandbox_of(self, session: SessionRecord, *, even_if_let_go: bool = False) -> Entry | None:
        entry = self._registry.holder(owner_of(session), "name", session.id)
        return entry if entry and not entry.is_over and (entry.record.session or even_if_let_go) else None

    def outage_of(self, session: SessionRecord) -> CrannogError | None:
        node = self._fleet.get(session.bound_to) if session.bound_to else None
        return node.offline_error() if node and node.kind != "absent" and not node.online.is_set() else None

    def bind(self, session: SessionRecord, wanted: str | None) -> None:
        """To a provider, for good."""
        owner = owner_of(session)
        if session.provider:
            if wanted not in (None, AUTO, session.provider) and (
                wanted != CLOUD or self._fleet.default.name != session.provider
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
        entry = self.sandbox_of(session) or await self._replace(session, transcript)
        await self._fleet.of(entry.record).until_online(0)
        await self._guests.wake(owner_of(session), entry.id)
        return entry

    async def checkpoint(self, session: SessionRecord, entry: Entry) -> Checkpoint:
        """The one before it goes only once this one is on disk."""
        owner, generation, turns = owner_of(session), entry.record.generation, session.settled
        conversation, was_stopped = session.conversation, state_of(entry.record) == HIBERNATED
        async with self._snapshots.captured(entry) as (rootfs, size):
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
            )
        await self._snapshots.sync()
        stopped = (entry.id, generation) if was_stopped else None
        checkpoint = Checkpoint(made.id, self._clock(), turns, conversation, stopped)
        self._store.save(msgspec.structs.replace(session, checkpoint=checkpoint, failure=None))
        session.checkpoint, session.failure = checkpoint, None
        self._store.sync()
        self._snapshots.drop_checkpoints(owner, session.id, but=made.id)
        return checkpoint

    async def let_go(self, session: SessionRecord) -> None:
        """Its sandbox stays, stopped, as one like any other."""
        if entry := self.sandbox_of(session):
            await self._lifecycle.hibernate(entry)
            self._registry.update(entry, session=None)

    async def clear(self, session: SessionRecord) -> None:
        if entry := self.sandbox_of(session):
            await self._lifecycle.destroy(entry)

    def drop_checkpoints(self, session: SessionRecord) -> None:
        self._snapshots.drop_checkpoints(owner_of(session), session.id)
        session.checkpoint = None

    async def _replace(self, session: SessionRecord, transcript: Transcript) -> Entry:
        owner, checkpoint = owner_of(session), session.checkpoint
        failed = self._registry.holder(owner, "name", session.id)
        if failed and failed.record.status == "failed":
            await self._lifecycle.destroy(failed)
        spec = msgspec.structs.replace(session.spec, provider=session.provider)
        if checkpoint:
            spec = msgspec.structs.replace(spec, image=None, snapshot=checkpoint.snapshot)
        record = self._blueprints.checked(owner, spec, session.outfit, is_session=True)
        if record.node != session.bound_to and self._fleet.of(record).kind == RUNNER:
            raise ConflictError(
                f"The runner that the session was on is gone, and {record.provider} is another."
            )
        record.name, record.session, record.bounded = session.id, session.id, session.bounded
        session.conversation, session.process = checkpoint.conversation if checkpoint else None, None
        self._store.save(session)
        slow = asyncio.get_running_loop().call_later(_NOTICE_SECONDS, transcript.note, _SLOW)
        try:
            entry = await self._sandboxes.realise(record)
        finally:
            slow.cancel()
        if checkpoint or transcript.place:
            transcript.note(_about_replacement(session), sandbox=entry.id)
        return entry


def _about_replacement(session: SessionRecord) -> str:
    if not (checkpoint := session.checkpoint):
        return "The sandbox was deleted before any checkpoint, so the files and the agent start afresh."
    missing = f", which ends at turn {checkpoint.turns}" if checkpoint.turns < session.settled else ""
    return f"The sandbox was gone. A new one has the last checkpoint{missing}."
