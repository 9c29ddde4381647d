"""Carries out transitions.

The order of each pair of steps is chosen so that a crash between them is mended by `recover`:
a record is `running` only while that may be true, and `destroyed` before any file goes.
"""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from crannog.control import transitions
from crannog.control.admission import Admission
from crannog.control.egress import Egress
from crannog.control.registry import Entry, Registry
from crannog.images.library import ImageLibrary
from crannog.model.errors import CrannogError, SandboxNotRunningError
from crannog.model.rootfs import RootFileSystem
from crannog.providers.base import Launch, Provider

logger = logging.getLogger(__name__)


class Lifecycle:
    def __init__(
        self,
        registry: Registry,
        provider: Provider,
        images: ImageLibrary,
        egress: Egress,
        admission: Admission,
    ) -> None:
        self._registry = registry
        self._provider = provider
        self._images = images
        self._egress = egress
        self._admission = admission
        self._tasks: set[asyncio.Task[None]] = set()
        self.closing = False

    async def recover(self) -> None:
        alive = await self._provider.open(self._on_exit)
        for entry in self._registry:
            if entry.record.status == "creating":
                self._registry.transition(entry, "fail", failure="The daemon ended while creating it.")
            if entry.is_over:
                await self._provider.delete(entry.id)
            elif entry.record.status != "running":
                await self._provider.stop(entry.id)
            elif entry.id in alive:
                self._egress.attach(entry)
            else:
                self._registry.transition(entry, "hibernate")
            alive.discard(entry.id)
        for stranger in alive:  # Its record is lost. Its files may be all that is left of someone's work.
            await self._provider.stop(stranger)
        records = [entry.record for entry in self._registry]
        self._images.collect({layer for record in records if record.rootfs for layer in record.rootfs.layers})

    async def create(self, entry: Entry) -> None:
        async with entry.lock:
            try:
                await self._admission.wait_for_room(entry.record.spec.wait)
                await self._start(entry, await self._images.resolve(entry.record.spec.image))
            except BaseException as error:
                await self._provider.delete(entry.id)
                failure = str(error) if isinstance(error, CrannogError) else f"{error!r}."
                self._registry.transition(entry, "fail", failure=failure)
                raise

    async def wake(self, entry: Entry) -> None:
        """Returns when the sandbox runs, whatever transition was under way."""
        async with entry.lock:
            record = entry.record
            if record.status == "running":
                return
            if not transitions.allows(record, "start") or not record.rootfs:
                raise transitions.not_usable(record)
            await self._start(entry, record.rootfs)

    async def hibernate(self, entry: Entry) -> None:
        async with entry.lock:
            await self._hibernate(entry)

    async def destroy(self, entry: Entry) -> None:
        if entry.creation:
            entry.creation.cancel()
        async with entry.lock:
            if transitions.allows(entry.record, "destroy"):
                self._registry.transition(entry, "destroy")
                await self._egress.detach(entry)
                await self._provider.delete(entry.id)

    def in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _start(self, entry: Entry, rootfs: RootFileSystem) -> None:
        if self.closing:
            raise SandboxNotRunningError("The daemon is stopping.")
        record = entry.record
        await self._provider.start(
            Launch(record.id, record.limits, rootfs, record.spec.mounts, rootfs.env | record.spec.env)
        )
        try:
            self._registry.transition(entry, "start", rootfs=rootfs, generation=record.generation + 1)
        except CrannogError:
            await self._provider.stop(entry.id)
            raise
        self._egress.attach(entry)

    async def _hibernate(self, entry: Entry) -> None:
        if transitions.allows(entry.record, "hibernate"):
            self._registry.transition(entry, "hibernate")
            await self._egress.detach(entry)
            await self._provider.stop(entry.id)

    def _on_exit(self, sandbox_id: str) -> None:
        """Its files are whole, so it is as good as hibernated."""

        async def note_exit(entry: Entry, generation: int) -> None:
            async with entry.lock:
                if entry.record.generation == generation:
                    await self._hibernate(entry)

        if entry := self._registry.get(sandbox_id):
            logger.warning("The guest of %s ended unasked", sandbox_id)
            self.in_background(note_exit(entry, entry.record.generation))
