"""The steps of each transition, for a caller that holds the sandbox's lock.

The record changes first and the provider follows, except that a start or a save of processes is recorded once
it has worked. So after a crash between any two steps, recovery only has to make the node and record agree.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from crannog.control.grants.egress import Egress
from crannog.control.grants.grants import Grants
from crannog.control.lifecycle import transitions
from crannog.control.lifecycle.saved_processes import SavedProcesses, cannot_be_saved, explained
from crannog.control.lifecycle.transitions import FROZEN, HIBERNATED, RUNNING, state_of
from crannog.control.nodes.base import Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.profiles.profiles import Profiles
from crannog.control.profiles.services import Services
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.resources.quotas import Quotas
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import (
    CrannogError,
    ForbiddenError,
    ProviderOfflineError,
    SandboxNotFoundError,
    SandboxNotRunningError,
)
from crannog.model.providers import WEAKEST, strength
from crannog.model.rootfs import RootFileSystem
from crannog.providers.base import Launch
from crannog.providers.guest_client import GuestCall

T = TypeVar("T")
Step = Callable[[], Awaitable[None]]

_NOTHING_SAVED: dict[str, Any] = {"saved_memory": None, "is_restoring": False}

logger = logging.getLogger(__name__)


class _Farewell(msgspec.Struct):
    branch: str | None


class TransitionSteps:
    def __init__(
        self,
        registry: Registry,
        fleet: Fleet,
        egress: Egress,
        grants: Grants,
        profiles: Profiles,
        services: Services,
        quotas: Quotas,
        stop_grace: float,
    ) -> None:
        self._registry = registry
        self._fleet = fleet
        self._egress = egress
        self._grants = grants
        self._profiles = profiles
        self.saved = SavedProcesses(registry, fleet, egress)
        self._services = services
        self._quotas = quotas
        self._stop_grace = stop_grace
        self._tasks: set[asyncio.Task[Any]] = set()
        self.on_destroyed: list[Callable[[Entry], object]] = []
        self.before_destroy: Callable[[], Awaitable[None]] | None = None
        self._closing = False

    async def ask(
        self, entry: Entry, operation: str, kind: type[T], grace: float = 0, **arguments: object
    ) -> T | None:
        return await GuestCall.ask_briefly(
            lambda: self._fleet.connect(entry.id),
            operation,
            {"grace": grace, **arguments},
            kind,
            10 + grace,
        )

    def is_too_weak(self, entry: Entry) -> bool:
        """It runs or is frozen, with less isolation than is required of it by now."""
        record = entry.record
        is_live = state_of(record) in (RUNNING, FROZEN)
        return is_live and not self._profiles.required_of(record).is_met_by(record.isolation)

    def require_isolation(self, entry: Entry) -> None:
        """Before any code runs in it."""
        record = entry.record
        if (required := self._profiles.required_of(record)).least != WEAKEST and not entry.is_over:
            node, is_live = self._node(entry), state_of(record) in (RUNNING, FROZEN)
            if not is_live:
                node.require_available()
            hint = f"`crannog snapshot {record.name}` saves its files, for a new sandbox to start from."
            given = record.isolation if is_live else node.isolation
            required.insist(record.provider, given, hint * (record.role == "user" and record.generation > 0))

    async def revive(self, entry: Entry) -> None:
        if entry.record.has_restarts:
            await self.ask(entry, "revive", object, variables=self._grants.variables(entry.record))

    def _node(self, entry: Entry) -> Node:
        return self._fleet.of(entry.record)

    async def _wake(self, entry: Entry) -> None:
        record = entry.record
        self.require_isolation(entry)
        if state_of(record) == FROZEN:
            await self._thaw(entry)
        elif state_of(record) == HIBERNATED and record.rootfs:
            self._quotas.admit_wake(entry)
            # A short disk must not bar it: waking may be the way to free some.
            await self._node(entry).wait_for_room(record.spec.wait, of_disk=False)
            async with self._needing_files(entry):
                await self._finish_carrying(entry)
                await self._start(entry, record.rootfs)
            if not entry.record.processes_kept:
                await self._start_again(entry)
        elif state_of(record) != RUNNING:
            raise transitions.not_usable(record)

    async def _start_again(self, entry: Entry) -> None:
        """What a sandbox runs by itself, after a wake that has only its files."""
        entry.restart_untold = True
        await self.revive(entry)
        try:
            await self._services.start(entry)
        except SetupFailure as error:  # Its owner must still get in, to mend it.
            logger.warning("%s: %s", entry.id, error.problem)

    async def _start(self, entry: Entry, rootfs: RootFileSystem, finish: Step | None = None) -> None:
        if self._closing:
            raise SandboxNotRunningError("The daemon is stopping.")
        self.require_isolation(entry)
        record, node, launch = entry.record, self._node(entry), launch_of(entry, rootfs)
        if record.generation and strength(node.isolation) < strength(record.isolation):
            raise ForbiddenError(  # A runner has changed its provider.
                f"{record.name} had the isolation {record.isolation}, "
                f"and {record.provider} now gives {node.isolation}.",
                f"Restore that, or start a new sandbox from `crannog snapshot {record.name}`.",
            )
        facts: dict[str, Any] = {"isolation": node.isolation, "can_save": "memory" in node.capabilities}
        loss, is_restored = record.processes_lost, False
        if entry.is_saved or record.memory_from:
            is_restored = not (loss := await self.saved.restore(entry, launch, record.memory_from))
        elif record.can_save:  # It must not start beside an image that could later pass for its own.
            await node.forget_saved(entry.id)
        if not is_restored:
            if entry.is_saved:
                self._registry.update(entry, **_NOTHING_SAVED, processes_lost=loss)
            await node.start(launch)
        self._egress.attach(entry)
        try:
            if finish and not is_restored:
                await finish()
            self.require_isolation(entry)  # It may have been raised meanwhile.
            self._registry.transition(
                entry,
                "start",
                rootfs=rootfs,
                generation=record.generation + 1,
                restores=record.restores + 1 if is_restored else 0,
                processes_lost=loss,
                memory_from=None,
                **_NOTHING_SAVED | facts,
            )
        except CrannogError:
            await self._egress.detach(entry)
            await node.stop(entry.id)
            raise
        if not is_restored:
            entry.started_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def _needing_files(self, entry: Entry) -> AsyncIterator[None]:
        try:
            yield
        except SandboxNotFoundError as error:
            logger.warning("%s is lost: %s", entry.id, error.message)
            await self._lose(entry, error.message)
            raise transitions.not_usable(entry.record) from None

    async def _lose(self, entry: Entry, reason: str) -> None:
        self._registry.transition(entry, "fail", failure=reason)
        await self._egress.detach(entry)
        await self._node(entry).delete(entry.id)

    async def _finish_carrying(self, entry: Entry) -> None:
        """Before anything reads its files: a crash or a full disk may have cut a rebuild short."""
        if entry.record.carry_from and entry.record.rootfs:
            await self._node(entry).layers.carry(entry.id, entry.record.carry_from, entry.record.rootfs)
            self._registry.update(entry, carry_from=None)
            self._registry.make_durable()  # To carry again would undo all that it does from now on.

    async def _thaw(self, entry: Entry) -> None:
        self._registry.transition(entry, "thaw")
        await self._node(entry).thaw(entry.id)

    async def _pause(self, entry: Entry) -> None:
        if entry.record.e2b and entry.record.can_save:  # E2B's pause has no end, so it should hold no memory.
            with contextlib.suppress(CrannogError):  # If they cannot be saved, freezing still keeps them.
                await self._hibernate(entry, memory=True)
            if state_of(entry.record) != RUNNING:
                return
        self._registry.transition(entry, "pause")
        try:
            await self._node(entry).freeze(entry.id)
        except CrannogError:
            self._registry.transition(entry, "thaw")
            raise

    async def _hibernate(self, entry: Entry, memory: bool | None) -> None:
        record = entry.record
        if memory is None and record.e2b and record.e2b.keeps == "disk":
            memory = False
        if memory and not record.can_save:
            raise cannot_be_saved(record)
        if memory is False or not record.can_save or record.role != "user" or self.is_too_weak(entry):
            return await self._retire(entry, None)
        await self._take_leave(entry, "activity")
        with entry.being_saved():
            try:
                size = await (self._save(entry) if memory else self.saved.save(entry))
            except CrannogError as error:
                if memory or isinstance(error, ProviderOfflineError):
                    raise
                return await self._retire(entry, explained("saved", entry, error))
            return self._record_saved(entry, size)

    def _record_saved(self, entry: Entry, size: int) -> None:
        """It has stopped, whether or not the store takes the news just now."""
        self._registry.transition(entry, "hibernate", is_fact=True, saved_memory=size, processes_lost=None)

    async def _retire(self, entry: Entry, loss: str | None) -> None:
        self._registry.transition(entry, "hibernate", processes_lost=loss)
        await self._node(entry).thaw(entry.id)
        await self._take_leave(entry, "retire", self._stop_grace)
        await self._egress.detach(entry)
        await self._node(entry).stop(entry.id)

    async def _take_leave(self, entry: Entry, operation: str, grace: float = 0) -> None:
        if farewell := await self.ask(entry, operation, _Farewell, grace):
            self._registry.note(entry, branch=farewell.branch and farewell.branch[:256])

    async def _save(self, entry: Entry) -> int:
        """After a failure it is as it was, or else hibernated."""
        try:
            return await self.saved.save(entry)
        except ProviderOfflineError:  # Recovery finds out what became of it.
            raise
        except CrannogError as error:
            if await self.ask(entry, "activity", object) is not None:
                await self._reconnect(entry)
            else:
                await self._retire(entry, explained("saved", entry, error))
            raise

    async def _go_on(self, entry: Entry, rootfs: RootFileSystem, size: int) -> None:
        """Brings back one that was saved only to be copied."""
        was_running, launch = state_of(entry.record) == RUNNING, launch_of(entry, rootfs)
        if self._closing or self._node(entry).lack:
            return self._record_saved(entry, size)
        try:
            loss = await self.saved.restore(entry, msgspec.structs.replace(launch, is_wake=True))
        except CrannogError:
            if not entry.record.is_restoring:  # The restore did not begin.
                self._record_saved(entry, size)
            raise
        if loss:
            self._registry.transition(entry, "hibernate", is_fact=True, **_NOTHING_SAVED, processes_lost=loss)
            if was_running:
                await self._wake(entry)
        else:
            self._registry.update(entry, is_fact=True, is_restoring=False)
            await self._reconnect(entry)
        return None

    async def _reconnect(self, entry: Entry) -> None:
        self._egress.attach(entry)
        if state_of(entry.record) == FROZEN:
            await self._node(entry).freeze(entry.id)

    async def _drop_saved(self, entry: Entry) -> None:
        if entry.is_saved:
            self._registry.update(entry, **_NOTHING_SAVED)
            await self.saved.forget(entry)

    async def _destroy(self, entry: Entry) -> None:
        self._registry.transition(entry, "destroy")
        await self._egress.detach(entry)
        await self._node(entry).delete(entry.id)
        for listener in self.on_destroyed:
            listener(entry)


def launch_of(entry: Entry, rootfs: RootFileSystem) -> Launch:
    record = entry.record
    is_wake = state_of(record) == HIBERNATED
    return Launch(record.id, record.limits, rootfs, record.spec.mounts, rootfs.env, is_wake)
