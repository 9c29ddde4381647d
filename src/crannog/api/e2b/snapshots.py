"""Snapshots. To E2B each is also a template, so one keeps its sandbox's profile, size and variables."""

import msgspec

from crannog.api.calls.route import READ, Raw
from crannog.api.e2b.paging import Page, page_of
from crannog.api.e2b.route import E2bCall, E2bRoutes
from crannog.api.routes import snapshots
from crannog.control.sandboxes.clones import obstacle
from crannog.control.sandboxes.sorted_entries import place
from crannog.model.errors import ConflictError, SandboxFailedError
from crannog.model.sandbox import Word
from crannog.store.records import E2bSnapshot, SandboxRecord, SnapshotRecord

routes = E2bRoutes()


class SnapshotRequest(msgspec.Struct):
    name: Word | None = None
    memory: bool | None = None


class SnapshotQuery(Page, rename="camel"):
    sandbox: str | None = msgspec.field(name="sandboxID", default=None)
    name: str | None = None


@routes.add("POST", "/sandboxes/{sandbox}/snapshots", body=SnapshotRequest, status=201)
async def create_snapshot(call: E2bCall) -> object:
    """A name passes to the newest. The one that had it stays, under its id."""
    control, name = call.control, call.body.name and _untagged(call.body.name)
    record = control.e2b.find(call.principal, call.sandbox, "read").record
    if name and control.profiles.get(record.workspace, name):
        raise ConflictError(f"There is a template named {name} already.")
    taken = await _take(call, record)
    if name and (earlier := find_snapshot(call, name)) and earlier.e2b and earlier.e2b.name == name:
        control.snapshots.amend(earlier, e2b=msgspec.structs.replace(earlier.e2b, name=None))
    spec = record.spec
    control.snapshots.amend(taken, e2b=E2bSnapshot(name, record.id, record.profile, spec.size, spec.env))
    return _view(taken)


@routes.add("GET", "/snapshots", query=SnapshotQuery)
async def list_snapshots(call: E2bCall) -> Raw:
    call.principal.require(*READ)
    query = call.query
    found = {
        place(record.created_at, record.id): record
        for record in call.control.snapshots.of(call.principal)
        if record.e2b
        and call.principal.may("read", record)
        and query.sandbox in (None, record.e2b.sandbox)
        and (query.name is None or _untagged(query.name) in (record.id, record.e2b.name))
    }
    return page_of(found, query, _view)


async def delete_snapshot(call: E2bCall, reference: str) -> bool:
    """Whether there was one."""
    if record := find_snapshot(call, reference):
        await call.caller.at(snapshot=record.id).ask(snapshots.delete_snapshot)
    return bool(record)


def find_snapshot(call: E2bCall, reference: str) -> SnapshotRecord | None:
    """A name is its member's own, so that nobody's files take the place of another's."""
    reference = _untagged(reference)
    for record in call.control.snapshots.of(call.principal):
        is_own = record.owner == call.principal.member
        if record.e2b and (reference == record.id or (is_own and reference == record.e2b.name)):
            return record
    return None


async def _take(call: E2bCall, record: SandboxRecord) -> SnapshotRecord:
    """Unless the client has said, it has the sandbox's processes if that is possible."""

    async def take(memory: bool) -> SnapshotRecord:
        return call.control.snapshots.get((await call.caller.ask(snapshots.take_snapshot, memory=memory)).id)

    if call.body.memory is not None or not record.can_save or obstacle(call.principal, record, is_fork=False):
        return await take(bool(call.body.memory))
    try:
        return await take(True)
    except (ConflictError, SandboxFailedError) as error:
        call.control.snapshots.amend(taken := await take(False), processes_lost=error.message)
        return taken


def _untagged(reference: str) -> str:
    return reference.removesuffix(":default")


def _view(record: SnapshotRecord) -> dict[str, object]:
    name = record.e2b and record.e2b.name
    return {"snapshotID": record.id, "names": [name if ":" in name else f"{name}:default"] if name else []}
