"""Routes for watching a server: the audit log, events and metrics."""

from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta

from crannog.api.calls.route import Call, Query, Raw, Routes, Stream
from crannog.model import codec, wire
from crannog.model.people import AuditEntry, SandboxEvent
from crannog.model.sandbox import Seconds, Word

routes = Routes()

Id = Annotated[int, Meta(ge=0, le=1 << 62)]


class AuditQuery(Query):
    """For the next page, give the last entry's id as `before`. `within` is seconds back from now."""

    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100
    before: Id | None = None
    within: Seconds | None = None
    member: Word | None = None
    action: Word | None = None
    target: Word | None = None


class EventQuery(Query):
    after: Id | None = None


@routes.add(
    "GET", "/v1/audit", ("audit.read",), query=AuditQuery, returns=list[AuditEntry], needs_server=True
)
async def read_audit_log(call: Call) -> list[AuditEntry]:
    """List who did what in the workspace, newest first."""
    query = call.query
    equal = {"member": query.member, "action": query.action, "target": query.target}
    return await call.control.audit.newest(call.principal, query.limit, query.before, query.within, **equal)


@routes.add(
    "GET", "/v1/events", ("sandbox.read",), query=EventQuery, gives="application/x-ndjson", waits=True
)
async def follow_events(call: Call) -> Stream:
    """Follow the changes of sandboxes' statuses, from now or after an event's id."""

    async def frames() -> "AsyncIterator[list[wire.Frame]]":
        async for events in call.control.events.follow(call.principal, call.query.after):
            yield [(wire.EVENT, codec.encode(event)) for event in events]

    return Stream(frames(), SandboxEvent)


@routes.add("GET", "/metrics", ("metrics.read",), gives="text/plain", needs_server=True)
async def read_metrics(call: Call) -> Raw:
    """Get the server's metrics, for Prometheus."""
    return call.server.metrics()
