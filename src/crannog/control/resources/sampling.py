"""A sandbox's recent use of CPU, memory and disk. It is measured only when someone asks."""

import asyncio
from collections import deque
from collections.abc import Callable

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.dashboard import Sample

KEPT = 300

_LEAST_SECONDS = 1
_REST_FOR_EACH_SECOND = 3  # Adding up a large disk is slow, and must not go on without a break.


class _Series:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=KEPT)
        self.lock = asyncio.Lock()
        self.due_at = 0.0


class Sampling:
    def __init__(
        self, registry: Registry, lifecycle: Lifecycle, fleet: Fleet, clock: Callable[[], float]
    ) -> None:
        self._registry = registry
        self._fleet = fleet
        self._clock = clock
        self._series: dict[str, _Series] = {}
        lifecycle.on_destroyed.append(lambda entry: self._series.pop(entry.id, None))

    async def recent(self, principal: Principal, reference: str) -> list[Sample]:
        """All who look share the samples."""
        entry = self._registry.find(principal, reference, "read")
        if entry.record.status not in ("running", "paused"):
            return []
        series = self._series.setdefault(entry.id, _Series())
        async with series.lock:
            if self._clock() >= series.due_at and self._fleet.of(entry.record).online.is_set():
                await self._take(entry, series)
        return list(series.samples)

    async def _take(self, entry: Entry, series: _Series) -> None:
        began = self._clock()
        live = (await self._fleet.of(entry.record).usage([entry.id])).get(entry.id)
        now = self._clock()
        series.due_at = now + max(_LEAST_SECONDS, _REST_FOR_EACH_SECOND * (now - began))
        if live:
            series.samples.append(Sample(now, live.cpu_percent, live.memory_bytes, live.disk_bytes))
