"""Connects running sandboxes to the gateway."""

import asyncio
import logging
import os

from crannog.control.registry import Entry
from crannog.gateway.client import Gateway
from crannog.model.errors import CrannogError
from crannog.model.network import Denial
from crannog.providers.base import Provider
from crannog.providers.guest_client import GuestCall, GuestGoneError

# A sandbox's first connections wait in its socket, so the hand-over need not hold up its first command.
_DELAY_SECONDS = 0.01

logger = logging.getLogger(__name__)


class Egress:
    def __init__(self, provider: Provider, sources: tuple[tuple[str, int], ...]) -> None:
        self._provider = provider
        self._gateway = Gateway(sources, self._attach_all_again)
        self._attached: dict[str, tuple[Entry, asyncio.Task[None]]] = {}

    async def open(self) -> None:
        await self._gateway.start()

    async def close(self) -> None:
        for _, task in self._attached.values():
            task.cancel()
        await self._gateway.stop()

    def attach(self, entry: Entry) -> None:
        if earlier := self._attached.get(entry.id):
            earlier[1].cancel()
        self._attached[entry.id] = entry, asyncio.create_task(self._hand_over(entry))

    async def detach(self, entry: Entry) -> None:
        if attached := self._attached.pop(entry.id, None):
            attached[1].cancel()
            await self._gateway.detach(entry.id)

    async def denials(self, entry: Entry) -> list[Denial]:
        return await self._gateway.denials(entry.id)

    def _attach_all_again(self) -> None:
        for entry, _ in list(self._attached.values()):
            self.attach(entry)

    async def _hand_over(self, entry: Entry) -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        sockets: list[int] = []
        try:
            with GuestCall(self._provider.connect(entry.id)) as call:
                await call.begin("network", {})
                sockets = await call.receive_descriptors(2)
            directory = self._provider.state_directory(entry.id) / "gateway"
            await self._gateway.attach(entry.id, entry.record.spec.network, directory, *sockets)
        except (OSError, CrannogError, GuestGoneError) as error:
            logger.warning("%s has no network: %r", entry.id, error)
        finally:
            for descriptor in sockets:
                os.close(descriptor)
