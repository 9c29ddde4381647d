"""Saves a sandbox's processes to disk and restores them, where its provider can.

What is saved fits only the files of that instant, so it must never be restored once the processes have run
on. A restore is therefore recorded, durably, before it begins, and one that was cut short is not tried again.
"""

import asyncio
import contextlib
import logging
import time

from crannog.control.grants.egress import Egress
from crannog.control.nodes.fleet import Fleet
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import CrannogError, ProviderOfflineError, UnsupportedError
from crannog.providers.base import Launch
from crannog.store.records import SandboxRecord

ENDED_UNASKED = "The sandbox ended before they could be saved."
CUT_SHORT = "Their restore was cut short."

_TRANSFER_SECONDS = 10
_POLL_SECONDS = 0.02
_MAX_REASON = 500

logger = logging.getLogger(__name__)


class SavedProcesses:
    """The caller holds the sandbox's lock."""

    def __init__(self, registry: Registry, fleet: Fleet, egress: Egress) -> None:
        self._registry = registry
        self._fleet = fleet
        self._egress = egress

    async def save(self, entry: Entry) -> int:
        """Returns their bytes. After a failure it has no network, and may or may not be running."""
        node = self._fleet.of(entry.record)
        if (size := await self.found(entry)) is not None:  # The store could not record it, as on a full disk.
            return size
        await node.thaw(entry.id)
        deadline = time.monotonic() + _TRANSFER_SECONDS
        while entry.transfers and time.monotonic() < deadline:  # Unlike commands, they cannot be taken up.
            await asyncio.sleep(_POLL_SECONDS)
        entry.saves += 1
        await self._egress.detach(entry)
        try:
            return await node.save(entry.id, entry.record.limits.memory)
        except CrannogError:
            if (size := await self.found(entry)) is None:
                raise
            return size

    async def found(self, entry: Entry) -> int | None:
        """The bytes of a save that was finished and never recorded."""
        if not entry.record.can_save or entry.record.is_restoring:
            return None
        return await self._fleet.of(entry.record).saved_size(entry.id)

    async def restore(self, entry: Entry, launch: Launch, layer: str | None = None) -> str | None:
        """Returns why they are lost, if they are. The caller's next write clears `is_restoring`."""
        node = self._fleet.of(entry.record)
        node.require_available()  # That can be mended, so it must not cost them.
        loss = CUT_SHORT if entry.record.is_restoring else None
        if not loss:
            if not layer:
                self._registry.update(entry, is_restoring=True)
                try:
                    self._registry.make_durable()
                except CrannogError:
                    self._registry.update(entry, is_fact=True, is_restoring=False)
                    raise
            try:
                node.require("memory")
                await node.restore(launch, layer)
            except ProviderOfflineError:
                raise
            except CrannogError as error:
                loss = explained("restored", entry, error)
        await node.forget_saved(entry.id)
        return loss

    async def forget(self, entry: Entry) -> None:
        if entry.record.can_save:
            with contextlib.suppress(ProviderOfflineError):  # The next start does it again.
                await self._fleet.of(entry.record).forget_saved(entry.id)


def cannot_be_saved(record: SandboxRecord) -> CrannogError:
    """It began before its runner changed its provider."""
    return UnsupportedError(f"{record.name} was started by a provider that cannot save processes.")


def explained(verb: str, entry: Entry, error: CrannogError) -> str:
    logger.warning("The processes of %s could not be %s: %s", entry.id, verb, error.message)
    return f"They could not be {verb}: {' '.join(error.message.split())}"[:_MAX_REASON]
