"""Connects running sandboxes to the gateway."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Iterable

from crannog.control.grants import Grants
from crannog.control.registry import Entry
from crannog.gateway import authority
from crannog.gateway.client import Gateway
from crannog.gateway.messages import Grant
from crannog.gateway.sources import PackageSources
from crannog.model.errors import CrannogError
from crannog.model.settings import Settings
from crannog.providers.base import Provider
from crannog.providers.guest_client import GuestCall, GuestGoneError

# A sandbox's first connections wait in its socket, so the hand-over need not hold up its first command.
_DELAY_SECONDS = 0.01

logger = logging.getLogger(__name__)


class Egress:
    def __init__(
        self, provider: Provider, grants: Grants, sources: PackageSources, settings: Settings
    ) -> None:
        self._provider = provider
        self._grants = grants
        own_authority = authority.load_or_create(settings.home / "authority.pem")
        self.trusted_in_sandboxes = sources.ca_bundle + authority.certificate_in(own_authority)
        private = settings.serving.allow_private if settings.serving else None
        self._gateway = Gateway(
            sources.endpoints, own_authority, sources.ca_bundle, self._attach_all_again, private
        )
        self.settings = self._gateway.settings
        self.take_events = self._gateway.take_events
        self._revising: asyncio.Task[None] | None = None
        self._told: dict[str, Grant] = {}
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
            self._told.pop(entry.id, None)
            await self._gateway.detach(entry.id)

    def revise(self, entries: Iterable[Entry]) -> Awaitable[object]:
        """Done once the gateway holds them to what they are now granted. It goes on if nobody waits."""
        grants = {
            entry.id: self._grants.for_gateway(entry.record) for entry in entries if entry.id in self._told
        }
        changed = {name: grant for name, grant in grants.items() if grant != self._told[name]}
        self._told |= changed
        if changed or not self._revising:
            self._revising = asyncio.create_task(self._gateway.revise(changed))
        return asyncio.shield(self._revising)  # An earlier one with the same news may still be on its way.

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
            grant = self._told[entry.id] = self._grants.for_gateway(entry.record)
            await self._gateway.attach(entry.id, grant, directory, *sockets)
        except (OSError, CrannogError, GuestGoneError) as error:
            logger.warning("%s has no network: %r", entry.id, error)
        finally:
            for descriptor in sockets:
                os.close(descriptor)
