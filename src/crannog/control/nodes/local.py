"""This machine as a node: its providers, its images and its gateway."""

import asyncio
import copy
import logging
import os
import socket
import time
from typing import IO, Self

import msgspec

from crannog.control.images.images import Images
from crannog.control.names import NODE
from crannog.control.nodes.base import News, Node
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.gateway import authority
from crannog.gateway.client import Gateway
from crannog.gateway.messages import Grant
from crannog.gateway.sources import PackageSources
from crannog.images.library import ImageLibrary
from crannog.images.runtime import write_runtime
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError
from crannog.model.network import NetworkEvent
from crannog.model.providers import DECLARATIONS, NATIVE, Isolation
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.usage import LiveUsage
from crannog.providers.base import Launch, Offer, Provider
from crannog.providers.guest_client import GuestCall, GuestGoneError

_OFFER_SECONDS = 5

logger = logging.getLogger(__name__)


class LocalNode(Node):
    name = kind = NATIVE
    capabilities = DECLARATIONS[NATIVE].capabilities

    def __init__(
        self,
        provider: Provider,
        images: Images,
        library: ImageLibrary,
        admission: Admission,
        sources: PackageSources,
        settings: Settings,
        node_id: str = NODE,
    ) -> None:
        super().__init__()
        self.id = node_id
        self.layers, self.many_ids, self.cpus = provider.layers, library.many_ids, os.cpu_count() or 1
        self._provider = provider
        self._images = images
        self._library = library
        self._admission = admission
        self.sources = sources
        self._home = settings.home
        self._listed = settings.machine_providers
        own_authority = authority.load_or_create(settings.home / "authority.pem")
        self._trusted = sources.ca_bundle + authority.certificate_in(own_authority)
        private = settings.serving.allow_private if settings.serving else None
        self.gateway = Gateway(sources.endpoints, own_authority, sources.ca_bundle, private)
        self.gateway.on_restart.append(self._attach_all_again)
        self._saves_at_once = asyncio.Semaphore(int(self.cpus))
        self._offers: dict[str, tuple[float, Offer]] = {}
        self._grants: dict[str, Grant] = {}
        self._reattaching: asyncio.Future[list[None]] | None = None

    def running(self, provider: str) -> Self:
        """The same machine, with the same gateway and grants, starting sandboxes by that provider."""
        same = copy.copy(self)
        same.name = same.kind = provider
        same.capabilities = DECLARATIONS[provider].capabilities
        return same

    @property
    def isolation(self) -> Isolation:
        return self._offer().isolation

    @property
    def lack(self) -> Check | None:
        if self._listed and self.name not in self._listed:  # Or its old sandboxes could wake and multiply.
            fix = "List it, or start a new sandbox from a snapshot of the old one."
            return Check(self.name, "failed", "the setting providers leaves it out", fix)
        return self._offer().lack

    async def open(self, news: News) -> None:
        write_runtime(self._home, self._trusted, self.sources.pip_conf, self.sources.npmrc)
        await self.gateway.start()
        await news.arrived(self, await self._provider.open(lambda sandbox_id: news.exited(self, sandbox_id)))
        self._offers.clear()  # More is known of the host now.
        self.online.set()

    async def close(self) -> None:
        if self._reattaching:
            self._reattaching.cancel()
        await self.gateway.stop()
        await self._provider.close()

    async def tend(self) -> None:
        await self._provider.tend()

    async def wait_for_room(self, seconds: float, *, of_disk: bool = True) -> None:
        await self._admission.wait_for_room(seconds, of_disk=of_disk)

    async def resolve(self, principal: Principal, image: str, *, refresh: bool = False) -> RootFileSystem:
        return await self._images.resolve(principal, image, refresh=refresh)

    async def start(self, launch: Launch) -> None:
        self.require_available()
        await self._provider.start(msgspec.structs.replace(launch, provider=self.name))

    async def save(self, sandbox_id: str, at_most: int) -> int:
        async with self._saves_at_once:
            if at_most > self._admission.spare_disk() and (
                used := (await self.usage([sandbox_id]))[sandbox_id].memory_bytes
            ):
                at_most = used
            with self._admission.writing(at_most):
                return await self._provider.memories.save(sandbox_id)

    async def restore(self, launch: Launch, layer: str | None) -> None:
        await self._provider.memories.restore(msgspec.structs.replace(launch, provider=self.name), layer)

    async def share_saved(self, sandbox_id: str, layer: str) -> None:
        await self._provider.memories.share(sandbox_id, layer)

    async def saved_size(self, sandbox_id: str) -> int | None:
        return self._provider.memories.size(sandbox_id)

    async def forget_saved(self, sandbox_id: str) -> None:
        self._provider.memories.forget(sandbox_id)

    async def freeze(self, sandbox_id: str) -> None:
        await self._provider.freeze(sandbox_id)

    async def thaw(self, sandbox_id: str) -> None:
        await self._provider.thaw(sandbox_id)

    async def stop(self, sandbox_id: str) -> None:
        await self._provider.stop(sandbox_id)

    async def delete(self, sandbox_id: str) -> None:
        await self._provider.delete(sandbox_id)

    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]:
        return await self._provider.usage(sandbox_ids)

    def connect(self, sandbox_id: str) -> socket.socket:
        return self._provider.connect(sandbox_id)

    async def attach(self, sandbox_id: str, grant: Grant) -> None:
        self._grants[sandbox_id] = grant
        await self._hand_over(sandbox_id)

    async def detach(self, sandbox_id: str) -> None:
        if self._grants.pop(sandbox_id, None):
            await self.gateway.detach(sandbox_id)

    async def revise(self, grants: dict[str, Grant]) -> None:
        self._grants |= {name: grant for name, grant in grants.items() if name in self._grants}
        await self.gateway.revise(grants)

    async def take_events(self) -> dict[str, list[NetworkEvent]]:
        return await self.gateway.take_events()

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        self._library.check_distribution(saved.distribution)
        return await self._library.unpack(archive, layer, saved, many_ids)

    async def sync(self) -> None:
        await self._library.sync()

    def discard(self, layer: str) -> None:
        self._library.discard(layer)

    def _offer(self) -> Offer:
        """A create asks many times, and a look along PATH would slow a pool's claim."""
        until, offer = self._offers.get(self.name, (0, None))
        if not offer or time.monotonic() > until:
            offer = self._provider.offer(self.name)
            self._offers[self.name] = time.monotonic() + _OFFER_SECONDS, offer
        return offer

    def _attach_all_again(self) -> None:
        self._reattaching = asyncio.gather(*map(self._hand_over, self._grants))

    async def _hand_over(self, sandbox_id: str) -> None:
        sockets: list[int] = []
        try:
            with GuestCall(self.connect(sandbox_id)) as call:
                await call.begin("network", {})
                sockets = await call.receive_descriptors(2)
            if grant := self._grants.get(sandbox_id):  # As it is by now.
                directory = self._provider.state_directory(sandbox_id) / "gateway"
                await self.gateway.attach(sandbox_id, grant, directory, *sockets)
        except (OSError, CrannogError, GuestGoneError) as error:
            logger.warning("%s has no network: %r", sandbox_id, error)
        finally:
            for descriptor in sockets:
                os.close(descriptor)
