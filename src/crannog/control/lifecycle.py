"""Carries out transitions.

The record changes first and the provider follows, except that a start is recorded once it has worked.
So after a crash between any two steps, recovery only has to make the node agree with the record.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import msgspec

from crannog.control import transitions
from crannog.control.egress import Egress
from crannog.control.grants import Grants
from crannog.control.nodes.base import PATIENCE_SECONDS, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.quotas import Quotas
from crannog.control.registry import Entry, Registry
from crannog.control.services import Services
from crannog.control.setup_failure import SetupFailure
from crannog.control.transitions import FROZEN, HIBERNATED, RUNNING, Event, state_of
from crannog.model.errors import (
    CrannogError,
    ProviderOfflineError,
    SandboxNotFoundError,
    SandboxNotRunningError,
)
from crannog.model.rootfs import RootFileSystem
from crannog.providers.base import Launch
from crannog.providers.guest_client import GuestCall

T = TypeVar("T")
Step = Callable[[], Awaitable[None]]

_MAX_READING_SECONDS = 1800
INTERRUPTED = "The daemon ended while creating it."

logger = logging.getLogger(__name__)


class _Farewell(msgspec.Struct):
    branch: str | None


class Lifecycle:
    def __init__(
        self,
        registry: Registry,
        fleet: Fleet,
        egress: Egress,
        grants: Grants,
        services: Services,
        quotas: Quotas,
        stop_grace: float,
    ) -> None:
        self._registry = registry
        self._fleet = fleet
        self._egress = egress
        self._grants = grants
        self._services = services
        self._quotas = quotas
        self._stop_grace = stop_grace
        self._tasks: set[asyncio.Task[Any]] = set()
        self.on_destroyed: list[Callable[[Entry], object]] = []
        self.before_destroy: Callable[[], Awaitable[None]] | None = None
        self._closing = False

    @property
    def closing(self) -> bool:
        return self._closing

    @closing.setter
    def closing(self, closing: bool) -> None:
        self._closing = closing
        for node in self._fleet if closing else ():
            node.wind_up()

    async def create(
        self,
        entry: Entry,
        files: Callable[[], Awaitable[RootFileSystem]] | None = None,
        finish: Step | None = None,
    ) -> None:
        """Without `files` it has its own. It is `creating` until `finish` is done in it."""
        async with self._creating(entry):
            await self._node(entry).wait_for_room(entry.record.spec.wait)
            rootfs = await files() if files else entry.record.rootfs
            assert rootfs
            self._registry.note(entry, rootfs=rootfs)  # From here on its layers count as in use.
            await self._start(entry, rootfs, finish)

    async def hand_out(self, entry: Entry, finish: Step | None) -> None:
        """For a pool's member that has just been claimed."""
        async with entry.lock:  # No command starts under the rules that it had in the pool.
            await self._egress.revise([entry])
        if finish:
            async with self._creating(entry):
                await finish()
                self._registry.transition(entry, "start")

    @contextlib.asynccontextmanager
    async def _creating(self, entry: Entry) -> AsyncIterator[None]:
        async with entry.lock:
            try:
                yield
            except BaseException as error:
                await self._egress.detach(entry)
                await self._node(entry).delete(entry.id)
                if not isinstance(error, asyncio.CancelledError) or self.closing:
                    failure = str(error) if isinstance(error, CrannogError) else f"{error!r}."
                    log = ""
                    if isinstance(error, SetupFailure):  # Whoever may only list sandboxes is shown no output.
                        failure, log = f"{error.problem}. {error.hint}".strip(), error.log
                    self._registry.transition(entry, "fail", failure=failure, failure_log=log)
                raise

    async def wake(self, entry: Entry) -> None:
        """Returns when the sandbox runs, whatever transition was under way."""
        await self._node(entry).until_online()
        async with entry.lock:
            record = entry.record
            if state_of(record) == FROZEN:
                await self._thaw(entry)
            elif state_of(record) == HIBERNATED and record.rootfs:
                self._quotas.admit_wake(entry)
                # A short disk must not bar it: waking may be the way to free some.
                await self._node(entry).wait_for_room(record.spec.wait, of_disk=False)
                async with self._needing_files(entry):
                    await self._finish_carrying(entry)
                    await self._start(entry, record.rootfs)
                entry.restart_untold = True
                await self.revive(entry)
                try:
                    await self._services.start(entry)
                except SetupFailure as error:  # Its owner must still get in, to mend it.
                    logger.warning("%s: %s", entry.id, error.problem)
            elif state_of(record) != RUNNING:
                raise transitions.not_usable(record)

    async def rebuild(self, entry: Entry, is_busy: Callable[[], Awaitable[bool]], swap: Step) -> None:
        """Unless it is busy, it is hibernated and `swap` gives it other layers. No use comes between."""
        await self._node(entry).until_online()
        async with entry.lock:
            if state_of(entry.record) == FROZEN:
                await self._thaw(entry)
            if state_of(entry.record) == RUNNING and not await is_busy():
                await self._hibernate(entry)
            if state_of(entry.record) == HIBERNATED:
                await self._finish_carrying(entry)
                await swap()
                await self._finish_carrying(entry)

    async def apply(self, entry: Entry, decide: Callable[[], Event | None]) -> bool:
        """`decide` is asked once the lock is held, so it sees whatever happened while this waited."""
        if self.before_destroy and decide() == "destroy":
            with contextlib.suppress(CrannogError):  # Deleting must work on a host that is in trouble.
                await self.before_destroy()
        elif (
            not self._node(entry).online.is_set() and decide() in ("pause", "hibernate") and not entry.is_over
        ):
            await self._node(entry).until_online(0 if self.closing else PATIENCE_SECONDS)
        async with entry.lock:
            event = decide()
            if not event or not transitions.allows(entry.record, event):
                return False
            await {"pause": self._pause, "hibernate": self._hibernate, "destroy": self._destroy}[event](entry)
            return True

    async def hibernate(self, entry: Entry) -> None:
        if self.closing:
            entry.cut_reading_short()
        await self.apply(entry, lambda: "hibernate")

    async def stop_anywhere(self, entry: Entry, is_due: Callable[[], bool] = lambda: True) -> None:
        """Hibernates it. If its node is away, the record changes now and the node follows on its return."""
        if self.closing:
            entry.cut_reading_short()
        async with entry.lock:
            if not is_due() or not transitions.allows(entry.record, "hibernate"):
                return
            if (node := self._node(entry)).online.is_set():
                with contextlib.suppress(ProviderOfflineError):
                    await self._hibernate(entry)
            else:
                self._registry.transition(entry, "hibernate")
                await self._egress.detach(entry)
                node.stop_later(entry.id)

    async def destroy(self, entry: Entry) -> None:
        if entry.creation:
            entry.creation.cancel()
        entry.cut_reading_short()
        with self._node(entry).deleting(entry.id):
            await self.apply(entry, lambda: "destroy")

    async def lose(self, entry: Entry, reason: str) -> None:
        """Its node no longer has its files."""
        async with entry.lock:
            if entry.record.status in ("running", "paused"):
                await self._lose(entry, reason)

    def forget(self, entry: Entry) -> None:
        """Of a destroyed one. While its node is away, enough is kept to have it deleted there later."""
        record = entry.record
        if self._node(entry).online.is_set() or record.role == "tombstone":
            return self._registry.forget(entry)
        return self._registry.bury(entry)

    @contextlib.asynccontextmanager
    async def held_still(self, entry: Entry) -> AsyncIterator[RootFileSystem]:
        """Nothing changes its files meanwhile. Uses wait, and its status stays as it is."""
        await self._node(entry).until_online()
        async with entry.lock:
            if entry.is_over or not entry.record.rootfs:
                raise transitions.not_usable(entry.record)
            await self._finish_carrying(entry)
            running = entry.record.status == "running"
            try:
                if running:
                    await self._node(entry).freeze(entry.id)
                async with asyncio.timeout(_MAX_READING_SECONDS) as entry.reading:
                    yield entry.record.rootfs
            except TimeoutError:
                raise SandboxNotRunningError(
                    f"Reading the files of {entry.record.name} took too long, or it was ended meanwhile."
                ) from None
            finally:
                entry.reading = None
                if running:
                    await self._node(entry).thaw(entry.id)

    @contextlib.asynccontextmanager
    async def visited(self, entry: Entry) -> AsyncIterator[None]:
        """Its guest answers meanwhile, yet a paused sandbox stays paused, and nothing is restarted."""
        await self._node(entry).until_online(0)
        async with entry.lock:
            state, rootfs = state_of(entry.record), entry.record.rootfs
            if entry.is_over or not rootfs:
                raise transitions.not_usable(entry.record)
            try:
                if state == FROZEN:
                    await self._node(entry).thaw(entry.id)
                elif state == HIBERNATED:
                    await self._finish_carrying(entry)
                    await self._node(entry).start(msgspec.structs.replace(_launch(entry, rootfs), mounts=()))
                yield
            finally:
                if state != RUNNING:
                    await (self._node(entry).freeze if state == FROZEN else self._node(entry).stop)(entry.id)

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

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

    def _node(self, entry: Entry) -> Node:
        return self._fleet.of(entry.record)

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

    async def _start(self, entry: Entry, rootfs: RootFileSystem, finish: Step | None = None) -> None:
        if self.closing:
            raise SandboxNotRunningError("The daemon is stopping.")
        await self._node(entry).start(_launch(entry, rootfs))
        self._egress.attach(entry)
        try:
            if finish:
                await finish()
            self._registry.transition(entry, "start", rootfs=rootfs, generation=entry.record.generation + 1)
        except CrannogError:
            await self._egress.detach(entry)
            await self._node(entry).stop(entry.id)
            raise
        entry.started_at = time.monotonic()

    async def revive(self, entry: Entry) -> None:
        if entry.record.has_restarts:
            await self.ask(entry, "revive", object, variables=self._grants.variables(entry.record))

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
        self._registry.transition(entry, "pause")
        try:
            await self._node(entry).freeze(entry.id)
        except CrannogError:
            self._registry.transition(entry, "thaw")
            raise

    async def _hibernate(self, entry: Entry) -> None:
        self._registry.transition(entry, "hibernate")
        await self._node(entry).thaw(entry.id)
        if farewell := await self.ask(entry, "retire", _Farewell, self._stop_grace):
            self._registry.note(entry, branch=farewell.branch and farewell.branch[:256])
        await self._egress.detach(entry)
        await self._node(entry).stop(entry.id)

    async def _destroy(self, entry: Entry) -> None:
        self._registry.transition(entry, "destroy")
        await self._egress.detach(entry)
        await self._node(entry).delete(entry.id)
        for listener in self.on_destroyed:
            listener(entry)


def _launch(entry: Entry, rootfs: RootFileSystem) -> Launch:
    record = entry.record
    is_wake = state_of(record) == HIBERNATED
    return Launch(record.id, record.limits, rootfs, record.spec.mounts, rootfs.env, is_wake)
