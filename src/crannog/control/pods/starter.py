"""Takes a pod from its manifest to a warden that answers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeVar

from crannog.control.names import new_id
from crannog.control.pods.warden import Warden
from crannog.model.errors import CapacityError, CrannogError, SandboxFailedError, UnreachableError
from crannog.model.settings import Settings
from crannog.model.sizes import Limits, Size, limits_of
from crannog.model.tasks import cancel_all
from crannog.providers.kubernetes.cluster import Cluster
from crannog.providers.kubernetes.manifest import Manifests
from crannog.providers.kubernetes.status import Pod

T = TypeVar("T")

_LAST_WORDS_SECONDS = 5
_ERRAND_WAIT_SECONDS = 10

logger = logging.getLogger(__name__)


class Starter:
    def __init__(self, cluster: Cluster, manifests: Manifests, identity: bytes, settings: Settings) -> None:
        self.under_way: set[str] = set()  # Sandboxes' ids.
        self._cluster = cluster
        self._manifests = manifests
        self._identity = identity
        self._timeout = settings.kubernetes_start_timeout
        self._errand_limits = limits_of(Size(cpus=1, memory="128M", disk=settings.image_limit))

    async def errand(
        self, image: str, work: Callable[[Warden], Awaitable[T]], *, is_survey: bool = False
    ) -> T:
        """In a pod of its own, where no command runs."""
        return await self.run(
            new_id("errand"), image, self._errand_limits, _ERRAND_WAIT_SECONDS, work, is_survey=is_survey
        )

    async def run(
        self,
        sandbox_id: str,
        image: str,
        limits: Limits,
        wait: float,
        prepare: Callable[[Warden], Awaitable[T]],
        *,
        is_survey: bool = False,
        to_stay: bool = False,
    ) -> T:
        """`wait` is for a node with room. A pod that is `to_stay` does so only if `prepare` has worked."""
        manifest = self._manifests.pod(sandbox_id, image, limits, is_survey=is_survey)
        name, stays = manifest["metadata"]["name"], False
        self.under_way.add(sandbox_id)
        try:
            with self._cluster.changes_of(name) as changes:
                await self._cluster.create(manifest)
                warden = Warden(await self._until_started(name, changes, wait), self._identity)
                try:
                    result = await self._prepare(warden, changes, prepare)
                    stays = to_stay
                    return result
                finally:
                    if not stays:
                        warden.close()
        finally:
            try:
                if not stays:
                    await self._cluster.delete(name)
            except CrannogError as error:
                logger.warning("The pod %s is left for later: %s", name, error)
            finally:
                self.under_way.discard(sandbox_id)

    async def _until_started(self, name: str, changes: asyncio.Queue[Pod], wait: float) -> Pod:
        began, no_room, was_throttled = time.monotonic(), None, False
        while True:
            patience = wait if no_room else self._timeout or float("inf")
            try:
                async with asyncio.timeout(min(began + patience - time.monotonic(), 86400)):
                    pod = await changes.get()
            except TimeoutError:
                if no_room:
                    hint = "Add a node, or wait longer."
                    raise CapacityError(f"No node can take the pod. {no_room}.", hint).retried_after(
                        10
                    ) from None
                raise SandboxFailedError(
                    f"The pod {name} did not start within {patience:g} seconds.",
                    "The cluster's events say why. The setting kubernetes_start_timeout gives it longer.",
                ) from None
            was_throttled |= pod.is_throttled
            if obstacle := pod.obstacle(was_throttled=was_throttled):
                raise obstacle
            if pod.has_started:
                return pod
            no_room = pod.unschedulable

    async def _prepare(
        self, warden: Warden, changes: asyncio.Queue[Pod], prepare: Callable[[Warden], Awaitable[T]]
    ) -> T:
        async def work() -> T:
            try:
                await asyncio.wait_for(warden.until_listening(), 60)
            except TimeoutError:
                raise UnreachableError(
                    f"The pod {warden.pod.name} does not answer at {warden.pod.address}.",
                    "The server must be able to reach pods' own addresses.",
                ) from None
            try:
                return await prepare(warden)
            except (UnreachableError, SandboxFailedError):
                await asyncio.sleep(_LAST_WORDS_SECONDS)  # The kubelet may know a better reason.
                raise

        working, watching = asyncio.create_task(work()), asyncio.create_task(_until_obstacle(changes))
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            return (watching if watching.done() else working).result()
        finally:
            await cancel_all((working, watching))


async def _until_obstacle(changes: asyncio.Queue[Pod]) -> NoReturn:
    while not (obstacle := (await changes.get()).obstacle()):
        pass
    raise obstacle
