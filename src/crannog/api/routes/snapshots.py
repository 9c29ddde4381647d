"""Routes for snapshots, forks, changes and moves."""

from crannog.api.calls.paging import by_age
from crannog.api.calls.route import MANAGE, OPEN, READ, USE, Call, Query, Routes, Stream
from crannog.api.routes.sandboxes import SANDBOX
from crannog.control.snapshots.snapshots import describe_snapshot
from crannog.model.sandbox import SandboxInfo, SandboxSpec, Word
from crannog.model.snapshots import Change, ForkRequest, SnapshotInfo, SnapshotRequest

routes = Routes()

SNAPSHOT = "/v1/snapshots/{snapshot}"


class DiffQuery(Query):
    since: Word | None = None


class MovedQuery(Query):
    generation: int = 0


class ImportQuery(Query):
    name: Word | None = None


@routes.add("POST", f"{SANDBOX}/snapshots", OPEN, body=SnapshotRequest, returns=SnapshotInfo, status=201)
async def take_snapshot(call: Call) -> SnapshotInfo:
    """Save a sandbox's files, and with `memory` its processes, as they are at one instant."""
    return await call.control.snapshots.take(call.principal, call.sandbox, call.body.name, call.body.memory)


@routes.add("POST", f"{SANDBOX}/forks", OPEN, body=ForkRequest, returns=list[SandboxInfo], status=201)
async def fork_sandbox(call: Call) -> list[SandboxInfo]:
    """Create sandboxes with this one's files and settings, and its processes where the provider can."""
    return await call.control.sandboxes.fork(call.principal, call.sandbox, call.body.count, call.body.memory)


@routes.add("GET", f"{SANDBOX}/diff", OPEN, query=DiffQuery, returns=list[Change])
async def diff_sandbox(call: Call) -> list[Change]:
    """List what has changed since the sandbox's start, or since a snapshot."""
    return await call.control.snapshots.diff(call.principal, call.sandbox, call.query.since)


@routes.add("GET", f"{SANDBOX}/spec", OPEN, returns=SandboxSpec, reveals=True)
async def get_sandbox_spec(call: Call) -> SandboxSpec:
    """Get what a sandbox was asked to be, with its variables."""
    return call.control.departures.spec_of(call.principal, call.sandbox)


@routes.add("POST", f"{SANDBOX}/moved", MANAGE, query=MovedQuery, returns=bool)
async def delete_moved_sandbox(call: Call) -> bool:
    """Delete a sandbox only if it is hibernated, and has not been started since that generation."""
    return await call.control.departures.complete(call.principal, call.sandbox, call.query.generation)


@routes.add("GET", "/v1/snapshots", READ, returns=list[SnapshotInfo], order=by_age)
async def list_snapshots(call: Call) -> list[SnapshotInfo]:
    """List snapshots, oldest first."""
    return call.control.snapshots.select(call.principal)


@routes.add(
    "POST",
    "/v1/snapshots",
    USE,
    query=ImportQuery,
    takes="application/x-tar",
    returns=SnapshotInfo,
    status=201,
)
async def import_snapshot(call: Call) -> SnapshotInfo:
    """Import a snapshot that was exported."""
    return await call.control.snapshot_files.load(call.principal, call.query.name, call.request.stream())


@routes.add("GET", SNAPSHOT, READ, returns=SnapshotInfo)
async def get_snapshot(call: Call) -> SnapshotInfo:
    """Describe a snapshot, by its id or name."""
    return describe_snapshot(
        call.control.snapshots.find(call.principal, call.request.path_params["snapshot"], "read")
    )


@routes.add("DELETE", SNAPSHOT, MANAGE, status=204)
async def delete_snapshot(call: Call) -> None:
    """Delete a snapshot. Sandboxes that started from it keep their files."""
    call.control.snapshots.delete(call.principal, call.request.path_params["snapshot"])
    call.control.make_durable()


@routes.add("GET", f"{SNAPSHOT}/export", OPEN, gives="application/x-tar", waits=True)
async def export_snapshot(call: Call) -> Stream:
    """Get a snapshot as one file."""
    return Stream(
        call.control.snapshot_files.export(call.principal, call.request.path_params["snapshot"]), None
    )
