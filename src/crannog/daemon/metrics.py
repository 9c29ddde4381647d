"""A server's metrics. Gauges are read from the control layer when they are asked for."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from crannog.api.calls.open_calls import OpenCalls
from crannog.api.calls.route import Raw
from crannog.control.control import Control
from crannog.control.principal import workspace_itself

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class Metrics:
    def __init__(self, control: Control, open_calls: OpenCalls) -> None:
        self._control, self._open_calls = control, open_calls
        self._registry = registry = prometheus_client.CollectorRegistry(auto_describe=False)
        self._calls = prometheus_client.Counter(
            "crannog_requests", "API calls that have ended", ("route", "status"), registry=registry
        )
        self._seconds = prometheus_client.Histogram(
            "crannog_request_seconds", "How long they took", ("route",), registry=registry, buckets=_BUCKETS
        )
        prometheus_client.ProcessCollector(registry=registry)
        registry.register(self)

    def note_call(self, route: str, status: int, seconds: float) -> None:
        self._calls.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def render(self) -> Raw:
        return Raw(
            prometheus_client.generate_latest(self._registry), "text/plain; version=0.0.4; charset=utf-8"
        )

    def collect(self) -> Iterator[Metric]:
        control = self._control
        sandboxes = GaugeMetricFamily("crannog_sandboxes", "By status", labels=("workspace", "status"))
        used = GaugeMetricFamily("crannog_quota_used", "Sandboxes or bytes", labels=("workspace", "resource"))
        ready = GaugeMetricFamily("crannog_pool_ready", "Members", labels=("workspace", "profile"))
        claims = CounterMetricFamily(
            "crannog_pool_claims", "Creates", labels=("workspace", "profile", "result")
        )
        events = CounterMetricFamily("crannog_sandbox_events", "Transitions", labels=("workspace", "event"))
        for workspace in control.workspaces.select(workspace_itself("")):
            name, principal = workspace.name, workspace_itself(workspace.name)
            statuses = control.usage.statuses(principal)
            for status in ("creating", "running", "paused", "failed"):
                sandboxes.add_metric((name, status), statuses[status])
            for resource in ("sandboxes", "memory", "disk"):
                used.add_metric((name, resource), getattr(workspace.used, resource))
            for pool in control.pools.select(principal):
                ready.add_metric((name, pool.profile), pool.ready)
                claims.add_metric((name, pool.profile, "hit"), pool.hits)
                claims.add_metric((name, pool.profile, "miss"), pool.misses)
        for labels, count in control.events.counts.items():
            events.add_metric(labels, count)
        yield from (sandboxes, used, ready, claims, events)
        yield GaugeMetricFamily("crannog_open_streams", "Calls that last", len(self._open_calls.calls))
        for resource, amount in control.room().items():
            yield GaugeMetricFamily(f"crannog_free_{resource}_bytes", "For sandboxes", amount)
