"""Which pod holds each sandbox's files, and how it ends. Only a deletion of the sandbox gives them up."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Collection
from pathlib import Path

from crannog.control.lifecycle.transitions import HIBERNATED, state_of
from crannog.control.pods.saved import Saved
from crannog.control.pods.warden import Warden
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import ConflictError, CrannogError
from crannog.providers.guest_client import GuestCall
from crannog.providers.kubernetes.cluster import Cluster
from crannog.providers.kubernetes.status import Pod

SWEEP_SECONDS = 15
_MAX_BACKOFF_SECONDS = 1800

logger = logging.getLogger(__name__)


class Roster:
    """`starting` are sandboxes' ids. `debts` has a file for each deletion that is still to be done."""

    def __init__(
        self,
        cluster: Cluster,
        saved: Saved,
        registry: Registry,
        starting: Collection[str],
        identity: bytes,
        debts: Path,
    ) -> None:
        self.wardens: dict[str, Warden] = {}
        self._cluster = cluster
        self._saved = saved
        self._registry = registry
        self._starting = starting
        self._identity = identity
        self._debts = debts
        self._undeleted = {path.name for path in debts.glob("*")}  # They outlast their records.
        self._backoffs: dict[str, tuple[float, float]] = {}  # By pod: the last pause, and its end.

    def adopt(self) -> None:
        for pod in sorted(self._cluster.pods.values(), key=lambda pod: pod.metadata.creation_timestamp)[::-1]:
            is_known = pod.sandbox_id in self.wardens or pod.sandbox_id in self._starting
            if pod.has_started and not pod.loss and not is_known and not self._is_deleted(pod.sandbox_id):
                self.wardens[pod.sandbox_id] = Warden(pod, self._identity)

    def let_go(self, sandbox_id: str) -> None:
        if warden := self.wardens.pop(sandbox_id, None):
            warden.close()

    async def tell_guest(self, sandbox_id: str, operation: str) -> bool:
        """True also if there is none to tell."""
        warden = self.wardens.get(sandbox_id)
        if not warden or warden.pod.guest_ending:
            return True
        return await GuestCall.ask_briefly(warden.connect, operation, {}, object) is not None

    async def stop(self, sandbox_id: str) -> None:
        if warden := self.wardens.get(sandbox_id):
            await self._save(warden)
            await self._end(warden)

    async def stop_or_resume(self, sandbox_id: str) -> bool:
        """True if it goes on in its last pod. Its owner may have to get in before it can be saved."""
        if not (warden := self.wardens.get(sandbox_id)):
            return False
        try:
            await self._save(warden)
        except CrannogError as error:
            if await GuestCall.ask_briefly(warden.connect, "resume", {}, object) is None:
                raise
            logger.warning("%s goes on in its pod, since it cannot be saved: %s", sandbox_id, error)
            return True
        await self._end(warden)
        return False

    async def delete(self, sandbox_id: str) -> None:
        entry = self._registry.get(sandbox_id)
        try:
            if entry and _keeps_files(entry):
                await self.stop(sandbox_id)
                await self._delete_pods(sandbox_id)
            else:
                await self._erase(sandbox_id)
        except (CrannogError, OSError) as error:
            logger.warning("Not all of %s could be deleted yet: %s", sandbox_id, error)

    async def has_lost(self, entry: Entry) -> bool:
        """After a pod's loss. It waits out any transition, which may save the files or start another pod."""
        async with entry.lock:
            if entry.is_over or entry.id in self.wardens:
                return False
            return state_of(entry.record) != HIBERNATED or not await self._saved.latest(entry.id)

    async def sweep(self) -> None:
        """Finishes what a crash or an outage cut short. A pod with no record leaves its files behind."""
        for sandbox_id in filter(self._is_deleted, list(self._undeleted)):
            await self.delete(sandbox_id)
        self.adopt()
        pods = self._cluster.pods
        self._backoffs = {name: each for name, each in self._backoffs.items() if name in pods}
        await asyncio.gather(*map(self._sweep_when_due, list(pods.values())))

    def _is_deleted(self, sandbox_id: str) -> bool:
        """A restore may have brought its record back."""
        entry = self._registry.get(sandbox_id)
        return sandbox_id in self._undeleted and (not entry or entry.is_over)

    async def _sweep_when_due(self, pod: Pod) -> None:
        pause, due = self._backoffs.get(pod.name, (SWEEP_SECONDS, 0))
        if time.monotonic() < due:
            return
        try:
            await self._sweep(pod)
        except (CrannogError, OSError) as error:
            pause = min(2 * pause, _MAX_BACKOFF_SECONDS)
            self._backoffs[pod.name] = pause, time.monotonic() + pause
            logger.error("The pod %s is left for %d seconds: %s", pod.name, pause, error)

    async def _sweep(self, pod: Pod) -> None:
        entry, warden = self._registry.get(pod.sandbox_id), self.wardens.get(pod.sandbox_id)
        is_busy = pod.sandbox_id in self._starting or (entry and entry.lock.locked())
        is_current = warden and warden.pod.name == pod.name
        if is_busy or (pod.removal and not is_current):
            return
        async with entry.lock if entry else contextlib.nullcontext():
            if entry and entry.is_over and not _keeps_files(entry):
                await self._erase(entry.id)
            elif not is_current:
                await self._cluster.delete(pod.name)
            elif not entry or entry.is_over or state_of(entry.record) == HIBERNATED:
                await self.stop(pod.sandbox_id)

    async def _save(self, warden: Warden) -> None:
        await self.tell_guest(warden.pod.sandbox_id, "suspend")
        with contextlib.suppress(ConflictError):
            await self._saved.keep(warden.pod.sandbox_id, warden)

    async def _end(self, warden: Warden) -> None:
        await self._cluster.delete(warden.pod.name)
        await self._dismiss(warden.pod.sandbox_id)

    async def _dismiss(self, sandbox_id: str) -> None:
        warden = self.wardens.get(sandbox_id)
        self.let_go(sandbox_id)
        if warden and warden.is_ending:
            await warden.dismiss()

    async def _erase(self, sandbox_id: str) -> None:
        await self._dismiss(sandbox_id)
        self._undeleted.add(sandbox_id)
        try:
            await self._delete_pods(sandbox_id)
            await self._saved.forget(sandbox_id)
        except BaseException:
            self._debts.mkdir(exist_ok=True)
            (self._debts / sandbox_id).touch()
            raise
        self._undeleted.discard(sandbox_id)
        (self._debts / sandbox_id).unlink(missing_ok=True)

    async def _delete_pods(self, sandbox_id: str) -> None:
        for pod in [pod for pod in self._cluster.pods.values() if pod.sandbox_id == sandbox_id]:
            await self._cluster.delete(pod.name)


def _keeps_files(entry: Entry) -> bool:
    """It may have failed only because a server was started with the wrong cluster or storage."""
    return entry.record.status == "failed" and entry.record.generation > 0
