"""Routes for the restore points of host directories. A server has none."""

import asyncio
import os
from collections.abc import AsyncIterator

from crannog.api.calls.paging import by_age
from crannog.api.calls.route import USE, Call, Routes, Stream
from crannog.model import wire
from crannog.model.errors import InvalidRequestError
from crannog.model.restore_points import Directories, Restored, RestorePointInfo, RestoreRequest, Selection
from crannog.model.snapshots import Change

routes = Routes()

POINT = "/v1/restore-points/{name}"


@routes.add("GET", "/v1/restore-points", USE, returns=list[RestorePointInfo], order=by_age)
async def list_restore_points(call: Call) -> list[RestorePointInfo]:
    """List the restore points of host directories, oldest first."""
    return call.control.restore_points.select(call.principal)


@routes.add("DELETE", POINT, USE, status=204)
async def delete_restore_point(call: Call) -> None:
    """Delete a restore point."""
    await call.control.restore_points.delete(call.principal, call.name)


@routes.add("POST", f"{POINT}/diff", USE, body=Selection, returns=list[Change], waits=True)
async def diff_restore_point(call: Call) -> list[Change]:
    """List what has changed in a restore point's directory, by paths relative to it."""
    return await call.control.restore_points.diff(call.principal, call.name, call.body.paths)


@routes.add("POST", f"{POINT}/patch", USE, body=Selection, returns=str, waits=True)
async def patch_restore_point(call: Call) -> str:
    """Get those changes as a unified diff. It leaves out what is in `.git`, unless that is named."""
    return await call.control.restore_points.patch(call.principal, call.name, call.body.paths)


@routes.add("POST", f"{POINT}/restore", USE, body=RestoreRequest, returns=Restored)
async def restore_directory(call: Call) -> Restored:
    """Make the directory, or some paths in it, as the restore point has them."""
    return await call.control.restore_points.restore(call.principal, call.name, call.body)


@routes.add("POST", "/v1/freezes", USE, body=Directories, gives="application/x-ndjson", waits=True)
async def freeze_writers(call: Call) -> Stream:
    """Freeze the sandboxes that can write in host directories, from the first event until the call ends."""
    if call.principal.key or not all(map(os.path.isabs, call.body.paths)):
        raise InvalidRequestError("This takes absolute paths, and the local daemon.")

    async def frames() -> "AsyncIterator[list[wire.Frame]]":
        async with call.control.restore_points.held_still(*call.body.paths, but=call.body.but):
            yield [(wire.EVENT, b"{}")]
            await asyncio.Event().wait()

    return Stream(frames(), dict[str, None])
