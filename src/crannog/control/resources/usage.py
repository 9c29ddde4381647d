"""Reports running time by size, what it cost, and what sandboxes use now."""

from collections import Counter
from collections.abc import Callable

from crannog.control.lifecycle.transitions import running_seconds
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Registry
from crannog.model.sizes import GIB
from crannog.model.usage import LiveUsage, SandboxUsage, SizeUsage, UsageReport
from crannog.store.database import Store

_AT_ONCE = 5000  # Their ids must fit on a command line, and in one message to a runner.


def cost_of(prices: dict[str, float], size: str, cpus: float, memory: int, seconds: float) -> float | None:
    if size in prices:
        return prices[size] * seconds / 3600
    if "cpu" in prices or "gb" in prices:
        return (prices.get("cpu", 0) * cpus + prices.get("gb", 0) * memory / GIB) * seconds / 3600
    return None


class Usage:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        fleet: Fleet,
        prices: dict[str, float],
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._registry = registry
        self._fleet = fleet
        self._prices = prices
        self._clock = clock

    def statuses(self, principal: Principal) -> Counter[str]:
        return Counter(entry.record.status for entry in self._registry.of(principal))

    async def report(self, principal: Principal, reference: str | None) -> UsageReport:
        """Measuring wakes nothing. With `reference`, it covers that sandbox alone."""
        entries = (
            [self._registry.find(principal, reference, "read")] if reference else self._registry.of(principal)
        )
        records = [entry.record for entry in entries]
        rows = (
            []
            if reference or not principal.has("sandbox.read")
            else self._store.past_usage(principal.workspace)
        )
        now = self._clock()
        live: dict[str, LiveUsage] = {}
        for node in self._fleet:
            present = [
                each.id for each in records if each.node == node.id and each.status in ("running", "paused")
            ]
            for start in range(0, len(present), _AT_ONCE):
                if node.online.is_set():
                    measured = await node.usage(batch := present[start : start + _AT_ONCE])
                    live |= {name: measured[name] for name in batch if name in measured}
        sandboxes = []
        for record in records:
            size, seconds = record.limits, running_seconds(record, now)
            rows.append((size.name, size.cpus, size.memory, 1, seconds))
            cost = cost_of(self._prices, size.name, size.cpus, size.memory, seconds)
            if reference or record.id in live:
                sandboxes.append(
                    SandboxUsage(
                        record.id, record.name, size.name, seconds, cost, live.get(record.id, LiveUsage())
                    )
                )
        return UsageReport([self._total(name, rows) for name in sorted({row[0] for row in rows})], sandboxes)

    def _total(self, name: str, rows: list[tuple[str, float, int, int, float]]) -> SizeUsage:
        rows = [row for row in rows if row[0] == name]
        costs = [cost_of(self._prices, name, cpus, memory, seconds) for _, cpus, memory, _, seconds in rows]
        cost = None if None in costs else sum(filter(None, costs))
        return SizeUsage(name, sum(row[3] for row in rows), sum(row[4] for row in rows), cost)
