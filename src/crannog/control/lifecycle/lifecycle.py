"""Carries out transitions, one at a time for each sandbox."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import msgspec

from crannog.control.lifecycle import transitions
from crannog.control.lifecycle.transition_steps import Step, TransitionSteps, launch_of
from crannog.control.lifecycle.transitions import FROZEN, HIBERNATED, RUNNING, Event, state_of
from crannog.control.nodes.base import PATIENCE_SECONDS
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.sandboxes.registry import Entry
from crannog.model.errors import (
    CrannogError,
    ForbiddenError,
    ProviderOfflineError,
    SandboxNotRunningError,
)
from crannog.model.rootfs import RootFileSystem

T = TypeVar("T")

_MAX_READING_SECONDS = 1800
INTERRUPTED = "The daemon ended while creating it."


class Lifecycle(TransitionSteps):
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

    def refusal_of_start(self, entry: Entry) -> ForbiddenError | None:
        """For one that is being created, with less isolation than is required of it by now."""
        record = entry.record
        if record.status == "creating" and record.role != "builder":  # Those run nothing at their start.
            try:
                self._profiles.required_of(record).insist(record.provider, self._node(entry).isolation)
            except ForbiddenError as refusal:
                return refusal
        return None

    async def abandon(self, entry: Entry, refusal: CrannogError) -> None:
        """Fails one that is being created, with whatever it has begun to run."""
        if entry.creation:
            entry.creation.cancel()
        with contextlib.suppress(CrannogError):
            async with self._creating(entry):
                if entry.record.status == "creating":
                    raise refusal

    async def wake(self, entry: Entry) -> None:
        """Returns when the sandbox runs, whatever transition was under way."""
        await self._node(entry).until_online()
        async with entry.lock:
            await self._wake(entry)

    async def rebuild(self, entry: Entry, is_busy: Callable[[], Awaitable[bool]], swap: Step) -> None:
        """Unless it is busy, it is hibernated and `swap` gives it other layers. No use comes between."""
        await self._node(entry).until_online()
        async with entry.lock:
            if entry.record.status == "paused" and entry.record.processes_kept:
                await self._wake(entry)
            if state_of(entry.record) == RUNNING and not await is_busy():
                await self._hibernate(entry, memory=False)
            if state_of(entry.record) == HIBERNATED:
                await self._finish_carrying(entry)
                await swap()
                await self._finish_carrying(entry)

    async def apply(
        self, entry: Entry, decide: Callable[[], Event | None], memory: bool | None = None
    ) -> bool:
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
            if event == "hibernate":
                await self._hibernate(entry, memory)
            else:
                await {"pause": self._pause, "destroy": self._destroy}[event](entry)
            return True

    async def hibernate(self, entry: Entry, memory: bool | None = None) -> None:
        """`memory` is as in `Hibernation`."""
        if self.closing:
            entry.cut_reading_short()
        if memory:
            self._node(entry).require("memory")
        await self.apply(entry, lambda: "hibernate", memory)
        if memory is False and entry.is_saved:
            async with entry.lock:
                if entry.is_saved and self._node(entry).online.is_set():
                    with contextlib.suppress(CrannogError):  # So that they can write out what they hold.
                        await self._wake(entry)
                        await self._hibernate(entry, memory=False)
                await self._drop_saved(entry)

    async def stop_anywhere(
        self, entry: Entry, is_due: Callable[[], bool] = lambda: True, memory: bool | None = False
    ) -> None:
        """Hibernates it. If its node is away, the record changes now and the node follows on its return."""
        if self.closing:
            entry.cut_reading_short()
        async with entry.lock:
            if not is_due():
                return
            if memory is False:
                await self._drop_saved(entry)
            if not transitions.allows(entry.record, "hibernate"):
                return
            if (node := self._node(entry)).online.is_set():
                with contextlib.suppress(ProviderOfflineError):
                    await self._hibernate(entry, memory)
            else:
                self._registry.transition(entry, "hibernate", processes_lost=None)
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
                async with _reading(entry):
                    yield entry.record.rootfs
            finally:
                if running:
                    await self._node(entry).thaw(entry.id)

    @contextlib.asynccontextmanager
    async def held_saved(self, entry: Entry) -> AsyncIterator[RootFileSystem]:
        """As `held_still`, with its processes on disk meanwhile."""
        await self._node(entry).until_online()
        async with entry.lock:
            if not transitions.has_processes(entry.record) or not (rootfs := entry.record.rootfs):
                raise transitions.not_usable(entry.record)
            self.require_isolation(entry)
            if entry.is_saved:
                if entry.record.is_restoring:
                    raise SandboxNotRunningError(f"The processes of {entry.record.name} are lost.")
                async with _reading(entry):
                    yield rootfs
                return
            with entry.being_saved():
                size = await self._save(entry)
                try:
                    async with _reading(entry):
                        yield rootfs
                finally:
                    await self._go_on(entry, rootfs, size)

    @contextlib.asynccontextmanager
    async def visited(self, entry: Entry) -> AsyncIterator[None]:
        """Its guest answers meanwhile, yet a paused sandbox stays paused, and nothing is restarted."""
        await self._node(entry).until_online(0)
        async with entry.lock:
            state, rootfs = state_of(entry.record), entry.record.rootfs
            if entry.is_over or not rootfs:
                raise transitions.not_usable(entry.record)
            self.require_isolation(entry)
            try:
                if state == FROZEN:
                    await self._node(entry).thaw(entry.id)
                elif state == HIBERNATED:
                    await self._finish_carrying(entry)
                    await self._node(entry).start(
                        msgspec.structs.replace(launch_of(entry, rootfs), mounts=())
                    )
                yield
            finally:
                if state != RUNNING:
                    await (self._node(entry).freeze if state == FROZEN else self._node(entry).stop)(entry.id)

    def in_background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


@contextlib.asynccontextmanager
async def _reading(entry: Entry) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_MAX_READING_SECONDS) as entry.reading:
            yield
    except TimeoutError:
        raise SandboxNotRunningError(
            f"Reading the files of {entry.record.name} took too long, or it was ended meanwhile."
        ) from None
    finally:
        entry.reading = None
