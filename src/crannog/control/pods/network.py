"""The pods' own gateway. Its authority follows from the key file, so pods trust any server that has that."""

import asyncio
import shutil

from crannog.control.pods.fence import Fence
from crannog.gateway import authority
from crannog.gateway.client import Gateway
from crannog.gateway.messages import Grant
from crannog.gateway.pod_link import PodAddress
from crannog.gateway.sources import PackageSources
from crannog.images.runtime import runtime_files
from crannog.model.settings import Settings


class PodNetwork:
    def __init__(self, seed: bytes, sources: PackageSources, settings: Settings, fence: Fence) -> None:
        self._fence = fence
        own = authority.derive(seed)
        private = settings.serving.allow_private if settings.serving else None
        self.gateway = Gateway(sources.endpoints, own, sources.ca_bundle, private)
        self.gateway.on_restart.append(self._attach_all_again)
        trusted = sources.ca_bundle + authority.certificate_in(own)
        files = runtime_files(trusted, sources.pip_conf, sources.npmrc)
        self.files = {name: content.decode("latin-1") for name, content in files.items()}
        self._directory = settings.home / "pods"
        self._grants: dict[str, Grant] = {}
        self._addresses: dict[str, PodAddress] = {}
        self._reattaching: asyncio.Future[list[None]] | None = None

    async def close(self) -> None:
        if self._reattaching:
            self._reattaching.cancel()
        await self.gateway.stop()

    async def attach(self, sandbox_id: str, grant: Grant, address: PodAddress) -> None:
        self._grants[sandbox_id], self._addresses[sandbox_id] = self._fence.around(grant), address
        await self._hand_over(sandbox_id)

    async def detach(self, sandbox_id: str) -> None:
        if self._grants.pop(sandbox_id, None):
            del self._addresses[sandbox_id]
            await self.gateway.detach(sandbox_id)
        shutil.rmtree(self._directory / sandbox_id, ignore_errors=True)

    async def revise(self, grants: dict[str, Grant]) -> None:
        grants = {name: self._fence.around(grant) for name, grant in grants.items()}
        self._grants |= {name: grant for name, grant in grants.items() if name in self._grants}
        await self.gateway.revise(grants)

    def _attach_all_again(self) -> None:
        self._reattaching = asyncio.gather(*map(self._hand_over, self._grants))

    async def _hand_over(self, sandbox_id: str) -> None:
        if grant := self._grants.get(sandbox_id):
            directory = self._directory / sandbox_id
            await self.gateway.attach_pod(sandbox_id, grant, directory, self._addresses[sandbox_id])
