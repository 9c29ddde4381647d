"""Makes a node agree with the records: at the daemon's start, and whenever the node has been away."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from crannog.control.grants.egress import Egress
from crannog.control.lifecycle.lifecycle import INTERRUPTED, Lifecycle
from crannog.control.lifecycle.saved_processes import CUT_SHORT, ENDED_UNASKED
from crannog.control.lifecycle.transitions import FROZEN, HIBERNATED, RUNNING, state_of
from crannog.control.nodes.base import Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.guest.linux import boot_id
from crannog.model.errors import CrannogError
from crannog.store.records import UNWATCHED

logger = logging.getLogger(__name__)


class Recovery:
    def __init__(
        self,
        registry: Registry,
        fleet: Fleet,
        lifecycle: Lifecycle,
        egress: Egress,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._fleet = fleet
        self._lifecycle = lifecycle
        self._egress = egress
        self._clock = clock
        self._last_seen: float | None = None
        self._exits: set[tuple[str, int]] = set()  # Being seen to, however often a node tells of them.

    async def begin(self, last_seen: float) -> None:
        """`last_seen` is when the daemon before this one was last known to live."""
        for entry in self._registry.active():
            try:
                self._settle_record(entry)
            except CrannogError as error:
                logger.error("%s could not be recovered: %s", entry.id, error)
        self._last_seen = last_seen
        for node in self._fleet:
            await node.open(self)
        self._last_seen = None

    async def arrived(self, node: Node, alive: set[str]) -> None:
        own = {entry.id: entry for entry in self._registry if entry.record.node == node.id}
        ended_at = self._clock() if self._last_seen is None else self._last_seen
        await asyncio.gather(
            *(
                self._agree(node, entry, entry.record.generation, entry.id in alive, ended_at)
                for entry in own.values()
                if entry.id in alive or entry.record.can_save or not entry.is_dormant
            )
        )
        # Its record is lost. Its files may be all that is left of some work.
        for stranger in alive - own.keys():
            await node.stop(stranger)

    def exited(self, node: Node, sandbox_id: str) -> None:
        """It is as good as hibernated."""
        entry = self._on(node, sandbox_id)
        if not entry or (told := (sandbox_id, generation := entry.record.generation)) in self._exits:
            return
        logger.warning("The guest of %s ended unasked", sandbox_id)

        async def hibernate() -> None:
            try:
                await self._lifecycle.stop_anywhere(
                    entry, lambda: entry.record.generation == generation, None
                )
            except CrannogError as error:
                logger.error("%s: %s", sandbox_id, error)
            finally:
                self._exits.discard(told)

        self._exits.add(told)
        self._lifecycle.in_background(hibernate())

    def lost(self, node: Node, sandbox_id: str, reason: str) -> None:
        if entry := self._on(node, sandbox_id):
            logger.warning("%s is lost: %s", sandbox_id, reason)
            self._lifecycle.in_background(self._lifecycle.lose(entry, reason))

    async def _record_end(self, entry: Entry, hibernated_at: float | None) -> None:
        size = await self._lifecycle.saved.found(entry)
        loss = CUT_SHORT if entry.record.is_restoring else ENDED_UNASKED
        is_lost = entry.record.can_save and size is None
        if is_lost:
            await self._lifecycle.saved.forget(entry)
        changes: dict[str, Any] = {
            "saved_memory": size,
            "is_restoring": False,
            "processes_lost": loss if is_lost else None,
        }
        if hibernated_at is None:
            self._registry.update(entry, **changes)
        else:
            self._registry.transition(entry, "hibernate", hibernated_at, **changes)

    def _on(self, node: Node, sandbox_id: str) -> Entry | None:
        entry = self._registry.get(sandbox_id)
        return entry if entry and entry.record.node == node.id else None

    def _settle_record(self, entry: Entry) -> None:
        if entry.record.role != "user" and entry.record.status != "destroyed":
            self._registry.transition(entry, "destroy")
        if entry.record.status == "creating":
            self._registry.transition(entry, "fail", failure=INTERRUPTED)
        if holder := entry.record.holder:
            self._registry.note(
                entry, holder=holder if not holder[0] or holder[1].startswith(boot_id()) else UNWATCHED
            )

    async def _agree(
        self, node: Node, entry: Entry, generation: int, is_alive: bool, ended_at: float
    ) -> None:
        if entry.record.status == "creating":  # Its creation fails or goes on by itself.
            return
        try:
            async with entry.lock:
                state = state_of(entry.record)
                if entry.is_over:
                    await node.delete(entry.id)
                elif state == HIBERNATED:
                    await node.stop(entry.id)
                    if entry.record.is_restoring:
                        await self._record_end(entry, None)
                    elif not entry.is_saved:  # They may have been dropped while the node was away.
                        await self._lifecycle.saved.forget(entry)
                elif is_alive or entry.record.generation != generation:
                    if entry.record.is_restoring:
                        await self._lifecycle.saved.forget(entry)
                        self._registry.update(entry, is_restoring=False)
                    self._egress.attach(entry)
                    await (node.freeze if state == FROZEN else node.thaw)(entry.id)
                    if state == RUNNING:
                        await self._lifecycle.revive(entry)
                else:
                    await self._record_end(entry, max(ended_at, entry.record.changed_at))
                    await self._egress.detach(entry)
        except (CrannogError, OSError) as error:  # One sandbox must not keep the daemon from the others.
            logger.error("%s could not be recovered: %s", entry.id, error)
