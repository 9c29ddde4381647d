"""Carries out transitions.

The record changes first and the provider follows, except that a start is recorded once it has worked.
So after a crash between any two steps, `recover` only has to make the provider agree with the record.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import msgspec

from crannog.control import transitions
from crannog.control.admission import Admission
from crannog.control.egress import Egress
from crannog.control.grants import Grants
from crannog.control.quotas import Quotas
from crannog.control.registry import Entry, Registry
from crannog.control.services import Services
from crannog.control.setup_failure import SetupFailure
from crannog.control.transitions import FROZEN, HIBERNATED, RUNNING, Event, state_of
from crannog.guest.linux import boot_id
from crannog.model.errors import CrannogError, SandboxNotRunningError
from crannog.model.rootfs import RootFileSystem
from crannog.providers.base import Launch, Provider
from crannog.providers.guest_client import GuestCall
from crannog.store.records import UNWATCHED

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
        provider: Provider,
        egress: Egress,
        grants: Grants,
        services: Services,
        admission: Admission,
        quotas: Quotas,
        stop_grace: float,
    ) -> None:
        self._registry = registry
        self._provider = provider
        self._egress = egress
        self._grants = grants
        self._services = services
        self._admission = admission
        self._quotas = quotas
        self._stop_grace = stop_grace
        self._tasks: set[asyncio.Task[Any]] = set()
        self.on_destroyed: list[Callable[[Entry], object]] = []
        self.before_destroy: Callable[[], Awaitable[None]] | None = None
        self.closing = False

    async def recover(self, last_seen: float) -> None:
        """`last_seen` is when the daemon before this one was last known to live."""
        alive = await self._provider.open(self._on_exit)
        for entry in self._registry:
            try:
                await self._reconcile(entry, entry.id in alive, last_seen)
            except (CrannogError, OSError) as error:  # One sandbox must not keep the daemon from the others.
                logger.error("%s could not be recovered: %s", entry.id, error)
            alive.discard(entry.id)
        for stranger in alive:  # Its record is lost. Its files may be all that is left of someone's work.
            await self._provider.stop(stranger)

    async def _reconcile(self, entry: Entry, is_alive: bool, last_seen: float) -> None:
        if entry.record.role != "user" and entry.record.status != "destroyed":
            self._registry.transition(entry, "destroy")
        if entry.record.status == "creating":
            self._registry.transition(entry, "fail", failure=INTERRUPTED)
        state = state_of(entry.record)
        if holder := entry.record.holder:
            self._registry.note(
                entry, holder=holder if not holder[0] or holder[1].startswith(boot_id()) else UNWATCHED
            )
        if entry.is_over:
            await self._provider.delete(entry.id)
        elif state == HIBERNATED:
            await self._provider.stop(entry.id)
        elif is_alive:
            self._egress.attach(entry)
            await (self._provider.freeze if state == FROZEN else self._provider.thaw)(entry.id)
            if state == RUNNING:
                await self._revive(entry)
        else:
            self._registry.transition(entry, "hibernate", at=max(last_seen, entry.record.changed_at))

    async def create(
        self,
        entry: Entry,
        files: Callable[[], Awaitable[RootFileSystem]] | None = None,
        finish: Step | None = None,
    ) -> None:
        """Without `files` it has its own. It is `creating` until `finish` is done in it."""
        async with self._creating(entry):
            await self._admission.wait_for_room(entry.record.spec.wait)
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
                await self._provider.delete(entry.id)
                if not isinstance(error, asyncio.CancelledError) or self.closing:
                    failure = str(error) if isinstance(error, CrannogError) else f"{error!r}."
                    log = ""
                    if isinstance(error, SetupFailure):  # Whoever may only list sandboxes is shown no output.
                        failure, log = f"{error.problem}. {error.hint}".strip(), error.log
                    self._registry.transition(entry, "fail", failure=failure, failure_log=log)
                raise

    async def wake(self, entry: Entry) -> None:
        """Returns when the sandbox runs, whatever transition was under way."""
        async with entry.lock:
            record = entry.record
            if state_of(record) == FROZEN:
                await self._thaw(entry)
            elif state_of(record) == HIBERNATED and record.rootfs:
                self._quotas.admit_wake(entry)
                await self._admission.wait_for_memory(record.spec.wait)
                await self._finish_carrying(entry)
                await self._start(entry, record.rootfs)
                entry.restart_untold = True
                await self._revive(entry)
                try:
                    await self._services.start(entry)
                except SetupFailure as error:  # Its owner must still get in, to mend it.
                    logger.warning("%s: %s", entry.id, error.problem)
            elif state_of(record) != RUNNING:
                raise transitions.not_usable(record)

    async def rebuild(self, entry: Entry, is_busy: Callable[[], Awaitable[bool]], swap: Step) -> None:
        """Unless it is busy, it is hibernated and `swap` gives it other layers. No use comes between."""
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

    async def destroy(self, entry: Entry) -> None:
        if entry.creation:
            entry.creation.cancel()
        entry.cut_reading_short()
        await self.apply(entry, lambda: "destroy")

    @contextlib.asynccontextmanager
    async def held_still(self, entry: Entry) -> AsyncIterator[RootFileSystem]:
        """Nothing changes its files meanwhile. Uses wait, and its status stays as it is."""
        async with entry.lock:
            if entry.is_over or not entry.record.rootfs:
                raise transitions.not_usable(entry.record)
            await self._finish_carrying(entry)
            running = entry.record.status == "running"
            try:
                if running:
                    await self._provider.freeze(entry.id)
                async with asyncio.timeout(_MAX_READING_SECONDS) as entry.reading:
                    yield entry.record.rootfs
            except TimeoutError:
                raise SandboxNotRunningError(
                    f"Reading the files of {entry.record.name} took too long, or it was ended meanwhile."
                ) from None
            finally:
                entry.reading = None
                if running:
                    await self._provider.thaw(entry.id)

    @contextlib.asynccontextmanager
    async def visited(self, entry: Entry) -> AsyncIterator[None]:
        """Its guest answers meanwhile, yet a paused sandbox stays paused, and nothing is restarted."""
        async with entry.lock:
            state, rootfs = state_of(entry.record), entry.record.rootfs
            if entry.is_over or not rootfs:
                raise transitions.not_usable(entry.record)
            try:
                if state == FROZEN:
                    await self._provider.thaw(entry.id)
                elif state == HIBERNATED:
                    await self._finish_carrying(entry)
                    await self._provider.start(msgspec.structs.replace(_launch(entry, rootfs), mounts=()))
                yield
            finally:
                if state != RUNNING:
                    await (self._provider.freeze if state == FROZEN else self._provider.stop)(entry.id)

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def ask(
        self, entry: Entry, operation: str, kind: type[T], grace: float = 0, **arguments: object
    ) -> T | None:
        return await GuestCall.ask_briefly(
            lambda: self._provider.connect(entry.id),
            operation,
            {"grace": grace, **arguments},
            kind,
            10 + grace,
        )

    async def _start(self, entry: Entry, rootfs: RootFileSystem, finish: Step | None = None) -> None:
        if self.closing:
            raise SandboxNotRunningError("The daemon is stopping.")
        await self._provider.start(_launch(entry, rootfs))
        self._egress.attach(entry)
        try:
            if finish:
                await finish()
            self._registry.transition(entry, "start", rootfs=rootfs, generation=entry.record.generation + 1)
        except CrannogError:
            await self._egress.detach(entry)
            await self._provider.stop(entry.id)
            raise
        entry.started_at = time.monotonic()

    async def _revive(self, entry: Entry) -> None:
        if entry.record.has_restarts:
            await self.ask(entry, "revive", object, variables=self._grants.variables(entry.record))

    async def _finish_carrying(self, entry: Entry) -> None:
        """Before anything reads its files: a crash or a full disk may have cut a rebuild short."""
        if entry.record.carry_from and entry.record.rootfs:
            await self._provider.layers.carry(entry.id, entry.record.carry_from, entry.record.rootfs)
            self._registry.update(entry, carry_from=None)
            self._registry.make_durable()  # To carry again would undo all that it does from now on.

    async def _thaw(self, entry: Entry) -> None:
        self._registry.transition(entry, "thaw")
        await self._provider.thaw(entry.id)

    async def _pause(self, entry: Entry) -> None:
        self._registry.transition(entry, "pause")
        try:
            await self._provider.freeze(entry.id)
        except CrannogError:
            self._registry.transition(entry, "thaw")
            raise

    async def _hibernate(self, entry: Entry) -> None:
        self._registry.transition(entry, "hibernate")
        await self._provider.thaw(entry.id)
        if farewell := await self.ask(entry, "retire", _Farewell, self._stop_grace):
            self._registry.note(entry, branch=farewell.branch and farewell.branch[:256])
        await self._egress.detach(entry)
        await self._provider.stop(entry.id)

    async def _destroy(self, entry: Entry) -> None:
        self._registry.transition(entry, "destroy")
        await self._egress.detach(entry)
        await self._provider.delete(entry.id)
        for listener in self.on_destroyed:
            listener(entry)

    def _on_exit(self, sandbox_id: str) -> None:
        """Its files are whole, so it is as good as hibernated."""
        if entry := self._registry.get(sandbox_id):
            logger.warning("The guest of %s ended unasked", sandbox_id)
            generation = entry.record.generation
            self.in_background(
                self.apply(entry, lambda: "hibernate" if entry.record.generation == generation else None)
            )


def _launch(entry: Entry, rootfs: RootFileSystem) -> Launch:
    record = entry.record
    return Launch(record.id, record.limits, rootfs, record.spec.mounts, rootfs.env)
