"""The latest changes of sandboxes' statuses, for clients to follow."""

import asyncio
import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from typing import Any

from crannog.control.principal import Principal
from crannog.model.errors import ConflictError
from crannog.model.people import SandboxEvent
from crannog.store.records import SandboxRecord

KEPT = 10_000

logger = logging.getLogger(__name__)


class Events:
    def __init__(self) -> None:
        # Ids count on from the clock, so that one from before a restart is known to be too old.
        self._latest = time.time_ns() // 1000
        self._kept: deque[tuple[str, SandboxEvent]] = deque(maxlen=KEPT)
        self._news = asyncio.Event()
        self.counts: Counter[tuple[str, str]] = Counter()
        self.listeners: list[Callable[[SandboxRecord, str], None]] = []

    def publish(self, record: SandboxRecord, event: Any) -> None:
        if record.role != "user":
            return
        self._latest += 1
        self.counts[record.workspace, event] += 1
        state = record.id, record.name, record.owner, record.status, record.kept, record.processes_kept
        self._kept.append((record.workspace, SandboxEvent(self._latest, datetime.now(UTC), event, *state)))
        logger.info("%s", event, extra={"fields": {"workspace": record.workspace, "sandbox": record.id}})
        for listener in self.listeners:
            listener(record, event)
        self._news.set()
        self._news.clear()

    async def follow(self, principal: Principal, after: int | None) -> AsyncIterator[list[SandboxEvent]]:
        """In batches. The first comes at once, and may be empty."""
        seen = self._latest if after is None else after
        while True:
            if not 0 <= (count := self._latest - seen) <= len(self._kept):
                raise ConflictError(
                    "Those events are no longer kept.", "Follow from now, and list the sandboxes."
                )
            newest = list(itertools.islice(reversed(self._kept), count))
            seen = self._latest
            yield [event for workspace, event in reversed(newest) if workspace == principal.workspace]
            if seen == self._latest:
                await self._news.wait()
