"""One pool's members and figures, and the arithmetic of its size."""

import asyncio
import statistics
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from crannog.control.sandboxes.registry import Entry
from crannog.model.profiles import MAX_POOL, PoolConfig, PoolInfo

_LATENCIES_KEPT = 1000
_LONGEST_BACKOFF_SECONDS = 300


class Edition(NamedTuple):
    """What a member was made from. It is handed out only while all of this still holds."""

    recipe: str
    layers: tuple[str, ...]
    variables: dict[str, str]


class Pool:
    def __init__(self, workspace: str, profile: str) -> None:
        self.workspace, self.profile = workspace, profile
        self.ready: dict[Entry, Edition] = {}  # Oldest first.
        self.starting: set[asyncio.Task[None]] = set()
        self.demand: deque[float] = deque(maxlen=MAX_POOL)
        self.latencies: deque[float] = deque(maxlen=_LATENCIES_KEPT)
        self.hits = self.misses = self.failures = self.clearing = 0
        self.failure: str | None = None
        self.retry_at = self.inspected_at = 0.0
        self.changed = asyncio.Event()

    def target(self, config: PoolConfig, now: float) -> int:
        """The floor, and one more for each recent claim."""
        while self.demand and now - self.demand[0] > config.shrink_after:
            self.demand.popleft()
        return min(config.floor + len(self.demand), config.most)

    def fail(self, message: str, now: float) -> None:
        self.failure, self.failures = message, self.failures + 1
        self.retry_at = now + min(2 ** min(self.failures - 1, 10), _LONGEST_BACKOFF_SECONDS)

    def forgive(self) -> None:
        self.failure, self.failures, self.retry_at = None, 0, 0

    def describe(self, config: PoolConfig, now: float) -> PoolInfo:
        times, claims = sorted(self.latencies), self.hits + self.misses
        return PoolInfo(
            profile=self.profile,
            floor=config.floor,
            ceiling=config.most,
            target=self.target(config, now),
            ready=len(self.ready),
            starting=len(self.starting),
            hits=self.hits,
            misses=self.misses,
            hit_rate=self.hits / claims if claims else None,
            latency_p50=statistics.median(times) if times else None,
            latency_p95=times[len(times) * 95 // 100] if times else None,
            failure=self.failure,
        )


def largest(configs: Sequence[PoolConfig]) -> PoolConfig:
    """One pool that serves all who asked for one."""
    wanted = [config for config in configs if config.most]
    if len(wanted) < 2:
        return wanted[0] if wanted else PoolConfig()
    return PoolConfig(
        floor=max(config.floor for config in wanted),
        ceiling=max(config.most for config in wanted),
        on_empty="fail" if all(config.on_empty == "fail" for config in wanted) else "create",
        max_age=min((config.max_age for config in wanted if config.max_age), default=0),
        shrink_after=max(config.shrink_after for config in wanted),
    )
