"""Keeps each running sandbox's gateway told of what the sandbox is granted."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable

from crannog.control.grants.grants import Grants
from crannog.control.nodes.fleet import Fleet
from crannog.control.sandboxes.registry import Entry
from crannog.gateway.messages import Grant
from crannog.model.errors import CrannogError

# A sandbox's first connections wait in its socket, so the hand-over need not hold up its first command.
_DELAY_SECONDS = 0.01

logger = logging.getLogger(__name__)


class Egress:
    def __init__(self, fleet: Fleet, grants: Grants) -> None:
        self._fleet = fleet
        self._grants = grants
        self._revising: dict[str, asyncio.Task[None]] = {}  # By node.
        self._told: dict[str, Grant] = {}
        self._attached: dict[str, asyncio.Task[None]] = {}

    def close(self) -> None:
        for task in self._attached.values():
            task.cancel()

    def attach(self, entry: Entry) -> None:
        if earlier := self._attached.get(entry.id):
            earlier.cancel()
        self._attached[entry.id] = asyncio.create_task(self._hand_over(entry))

    async def detach(self, entry: Entry) -> None:
        if attached := self._attached.pop(entry.id, None):
            attached.cancel()
            self._told.pop(entry.id, None)
            await self._fleet.of(entry.record).detach(entry.id)

    def revise(self, entries: Iterable[Entry]) -> Awaitable[object]:
        """Done once the gateways hold them to what they are now granted. It goes on if nobody waits."""
        changed: dict[str, dict[str, Grant]] = {}
        for entry in entries:
            if entry.id in self._told:
                news, grant = (
                    changed.setdefault(entry.record.node, {}),
                    self._grants.for_gateway(entry.record),
                )
                if grant != self._told[entry.id]:
                    news[entry.id] = self._told[entry.id] = grant
        for node, grants in changed.items():
            if grants:
                self._revising[node] = asyncio.create_task(self._fleet.get(node).revise(grants))
            elif node in self._revising and self._revising[node].done():
                del self._revising[node]
        # An earlier one with the same news may still be on its way.
        return asyncio.shield(
            asyncio.gather(*(self._revising[node] for node in changed if node in self._revising))
        )

    async def _hand_over(self, entry: Entry) -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        try:
            grant = self._told[entry.id] = self._grants.for_gateway(entry.record)
            await self._fleet.of(entry.record).attach(entry.id, grant)
        except (OSError, CrannogError) as error:
            logger.warning("%s has no network: %r", entry.id, error)
