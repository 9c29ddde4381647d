"""A cluster as a node. All that it needs to take over the pods is the records, the key file and the blobs."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Coroutine
from typing import IO, Any

import msgspec

from crannog.control.images.images import Images
from crannog.control.lifecycle.transitions import FROZEN, RUNNING, state_of
from crannog.control.nodes.base import News, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.pods.fence import Fence
from crannog.control.pods.images import PodImages, pinned_image
from crannog.control.pods.layers import PodLayers
from crannog.control.pods.network import PodNetwork
from crannog.control.pods.roster import SWEEP_SECONDS, Roster
from crannog.control.pods.saved import Saved
from crannog.control.pods.starter import Starter
from crannog.control.pods.warden import Warden
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.gateway import authority
from crannog.gateway.messages import Grant
from crannog.gateway.sources import PackageSources
from crannog.model.errors import (
    CrannogError,
    InvalidRequestError,
    ProviderOfflineError,
    SandboxFailedError,
    UnreachableError,
    UnsupportedError,
)
from crannog.model.network import NetworkEvent
from crannog.model.providers import DECLARATIONS, Isolation
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.sizes import Size
from crannog.model.usage import LiveUsage
from crannog.providers.base import Launch
from crannog.providers.kubernetes.cluster import Cluster
from crannog.providers.kubernetes.manifest import Manifests
from crannog.providers.kubernetes.status import Pod
from crannog.store.blobs import Blobs
from crannog.store.records import SandboxRecord
from crannog.store.vault import Vault

_RETRY_SECONDS = 2
_USAGE_SECONDS = 20
_OVERSHOOT = 2 << 30
_VANISHED = "Its pod was deleted or evicted while the server was down."

logger = logging.getLogger(__name__)


class KubernetesNode(Node):
    id = name = kind = "kubernetes"
    stores_layers = True
    capabilities = DECLARATIONS[name].capabilities

    def __init__(
        self, registry: Registry, sources: PackageSources, blobs: Blobs, vault: Vault, settings: Settings
    ) -> None:
        super().__init__()
        if not settings.kubernetes_image:
            raise InvalidRequestError(
                "The provider kubernetes needs the setting kubernetes_image.",
                "It names the image that deploy/Containerfile builds.",
            )
        installation = vault.seed("the installation's name").hex()[:16]
        self._identity = authority.identity(vault.seed("the link to pods"))
        manifests = Manifests(settings, installation, authority.certificate_in(self._identity).decode())
        self._registry = registry
        self._isolation = settings.kubernetes_isolation
        self._cluster = Cluster(settings.kubernetes_namespace, installation)
        self._starter = Starter(self._cluster, manifests, self._identity, settings)
        fence = Fence(settings)
        self._images = PodImages(self._starter, settings.kubernetes_default_image, fence)
        self._network = PodNetwork(vault.seed("the pods' authority"), sources, settings, fence)
        self._saved = Saved(blobs, registry, settings, self._network.files)
        debts = settings.home / "pods-to-delete"
        self._roster = Roster(
            self._cluster, self._saved, registry, self._starter.under_way, self._identity, debts
        )
        self._wardens = self._roster.wardens
        self.layers = self._layers = PodLayers(
            blobs, self._saved, self._starter, self._images, registry, self._wardens
        )
        self._trouble: CrannogError | None = None
        self._chores: list[asyncio.Task[None]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def isolation(self) -> Isolation:
        return self._isolation

    def offline_error(self) -> CrannogError:
        cause = self._trouble or CrannogError("")
        return ProviderOfflineError(f"{super().offline_error().message} {cause.message}".strip(), cause.hint)

    async def until_online(self, seconds: float | None = 0) -> None:
        await super().until_online(seconds)

    def check(self, record: SandboxRecord) -> None:
        super().check(record)
        if record.limits.pids != Size().pids:
            raise UnsupportedError(
                "The provider kubernetes cannot limit one sandbox's pids.",
                "The kubelet's podPidsLimit does that for all.",
            )

    async def open(self, news: News) -> None:
        self._news = news
        await self._network.gateway.start()
        with contextlib.suppress(CrannogError):  # `_follow` tries again, and logs why.
            await self._catch_up()
        self._chores = [asyncio.create_task(self._follow()), asyncio.create_task(self._keep_sweeping())]

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.gather(*self._chores, *self._tasks, return_exceptions=True)
        await self._images.close()
        for warden in self._wardens.values():
            warden.close()
        await self._network.close()
        await self._cluster.close()

    async def resolve(self, principal: Principal, image: str, *, refresh: bool = False) -> RootFileSystem:
        await self.until_online()
        return await self._images.resolve(image, refresh=refresh)

    async def start(self, launch: Launch) -> None:
        await self.until_online()
        if await self._roster.stop_or_resume(launch.id):
            return
        entry, rootfs, limits = self._registry.get(launch.id), launch.rootfs, launch.limits
        assert entry
        if self._is_elsewhere(entry) and not await self._saved.latest(launch.id):
            raise SandboxFailedError(
                f"The sandbox's files are in a pod in {entry.record.pod_place}, not {self._cluster.place}.",
                "Start the server with that namespace and cluster, or delete the sandbox.",
            )
        own = await self._saved.insist_on_latest(launch.id) if entry.record.generation else None

        async def prepare(warden: Warden) -> Warden:
            await self._saved.lay(warden, rootfs)
            await warden.ask("mark", object)  # Whatever differs from here on is the sandbox's own.
            if own:
                await self._saved.give(warden, own, is_own=True)
            defaults = {"user": rootfs.user, "workdir": rootfs.workdir, "has_files": bool(own)}
            await warden.ask("begin", object, env=launch.env, disk=limits.disk, pids=limits.pids, **defaults)
            return warden

        # The warden holds the size. The kubelet's limit, which costs the files, counts the layers too.
        disk = 2 * limits.disk + _OVERSHOOT + await self._layers.size(rootfs.layers)
        room = msgspec.structs.replace(limits, disk=disk)
        self._wardens[launch.id] = await self._starter.run(
            launch.id, pinned_image(rootfs), room, entry.record.spec.wait, prepare, to_stay=True
        )
        self._registry.note(entry, pod_place=self._cluster.place)
        self._judge(self._wardens[launch.id].pod)

    async def freeze(self, sandbox_id: str) -> None:
        if not await self._roster.tell_guest(sandbox_id, "suspend"):
            raise UnreachableError("The sandbox's guest does not answer, so it cannot be held still.")

    async def thaw(self, sandbox_id: str) -> None:
        await self._roster.tell_guest(sandbox_id, "resume")

    async def stop(self, sandbox_id: str) -> None:
        await self._roster.stop(sandbox_id)

    async def delete(self, sandbox_id: str) -> None:
        await self._roster.delete(sandbox_id)

    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]:
        async def measure(sandbox_id: str) -> LiveUsage:
            with contextlib.suppress(CrannogError, KeyError, TimeoutError):
                return await asyncio.wait_for(self._wardens[sandbox_id].usage(), _USAGE_SECONDS)
            return LiveUsage()

        return dict(zip(sandbox_ids, await asyncio.gather(*map(measure, sandbox_ids)), strict=True))

    def connect(self, sandbox_id: str) -> socket.socket:
        if sandbox_id not in self._wardens:
            raise ConnectionRefusedError
        return self._wardens[sandbox_id].connect()

    async def attach(self, sandbox_id: str, grant: Grant) -> None:
        if warden := self._wardens.get(sandbox_id):
            await self._network.attach(sandbox_id, grant, warden.address)

    async def detach(self, sandbox_id: str) -> None:
        await self._network.detach(sandbox_id)

    async def revise(self, grants: dict[str, Grant]) -> None:
        await self._network.revise(grants)

    async def take_events(self) -> dict[str, list[NetworkEvent]]:
        return await self._network.gateway.take_events()

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        return await self._layers.unpack(archive, layer, saved, many_ids)

    async def sync(self) -> None:
        """A layer is durable from the first."""

    def discard(self, layer: str) -> None:
        self._in_background(self._layers.discard(layer))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(_logged(work)))
        task.add_done_callback(self._tasks.discard)

    async def _follow(self) -> None:
        while True:
            try:
                await self._catch_up()
                await self._cluster.follow()
            except CrannogError as error:
                if str(error) != str(self._trouble):
                    logger.error("%s", error)
                self._trouble = error
                await asyncio.sleep(_RETRY_SECONDS)
            except Exception:  # Without the watch, no pod would ever start again.
                logger.exception("Watching the cluster failed")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _catch_up(self) -> None:
        """Once online it stays so: pods that run need no API server."""
        await self._cluster.refresh()
        if self.online.is_set():
            return
        self._roster.adopt()
        own = [entry for entry in self._registry if entry.record.node == self.id]
        losses = {pod.sandbox_id: pod.loss for pod in self._cluster.pods.values()}
        lost = [
            entry.id
            for entry in own
            if state_of(entry.record) in (RUNNING, FROZEN)  # A hibernated one needs no pod.
            and entry.id not in self._wardens
            and not self._is_elsewhere(entry)  # It counts as hibernated, and the right start saves it.
            and not await self._saved.latest(entry.id)
        ]
        adopted = [entry for entry in own if entry.id in self._wardens]
        for entry in adopted:
            self._registry.note(entry, pod_place=self._cluster.place)
        await self._news.arrived(self, {entry.id for entry in adopted})
        for sandbox_id in lost:
            self._news.lost(self, sandbox_id, losses.get(sandbox_id) or _VANISHED)
        self._cluster.on_change = self._judge
        self.online.set()

    def _is_elsewhere(self, entry: Entry) -> bool:
        return entry.record.pod_place not in (None, self._cluster.place)

    def _judge(self, pod: Pod) -> None:
        warden = self._wardens.get(pod.sandbox_id)
        if not warden or warden.pod.name != pod.name:
            return
        warden.pod, entry = pod, self._registry.get(pod.sandbox_id)
        if pod.loss:
            self._roster.let_go(pod.sandbox_id)
            if entry:
                self._in_background(self._report_if_lost(entry, pod.loss))
            return
        warden.attend(lambda: self._judge(warden.pod))
        if (pod.guest_ending or warden.is_ending) and entry and state_of(entry.record) in (RUNNING, FROZEN):
            self._news.exited(self, pod.sandbox_id)

    async def _report_if_lost(self, entry: Entry, reason: str) -> None:
        if await self._roster.has_lost(entry):
            self._news.lost(self, entry.id, reason)

    async def _keep_sweeping(self) -> None:
        await self.online.wait()
        while True:
            for pod in list(self._cluster.pods.values()):  # News may have come before its sandbox ran.
                self._judge(pod)
            await self._roster.sweep()
            await asyncio.sleep(SWEEP_SECONDS)


async def _logged(work: Coroutine[Any, Any, None]) -> None:
    try:
        await work
    except (CrannogError, OSError) as error:
        logger.error("%s", error)


def kubernetes_node(
    fleet: Fleet,
    registry: Registry,
    images: Images,
    snapshots: Snapshots,
    blobs: Blobs,
    vault: Vault,
    settings: Settings,
) -> Node:
    return KubernetesNode(registry, fleet.local.sources, blobs, vault, settings)
