"""Routes for a sandbox's sleep, term and end."""

import asyncio

from crannog.api.calls.paging import by_age
from crannog.api.calls.route import MANAGE, OPEN, READ, USE, Call, Query, Routes
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model.sandbox import Hibernation, Holder, Inactive, SandboxFilter, SandboxInfo, Term, Word
from crannog.model.usage import UsageReport

routes = Routes()


class PruneQuery(Query):
    token: Word


class UsageQuery(Query):
    sandbox: Word | None = None


@routes.add("POST", f"{SANDBOX}/pause", MANAGE, returns=SandboxInfo)
async def pause_sandbox(call: Call) -> SandboxInfo:
    """Freeze a sandbox: no CPU, and every process kept."""
    return await call.control.sleep.pause(call.principal, call.sandbox)


@routes.add("POST", f"{SANDBOX}/hibernate", MANAGE, body=Hibernation, returns=SandboxInfo)
async def hibernate_sandbox(call: Call) -> SandboxInfo:
    """Free a sandbox's memory. Every file is kept, and its processes too where the provider can save them."""
    return await call.control.sleep.hibernate(call.principal, call.sandbox, call.body.memory)


@routes.add("POST", f"{SANDBOX}/wake", OPEN, returns=SandboxInfo)
async def wake_sandbox(call: Call) -> SandboxInfo:
    """Wake a sandbox, as any use of it would."""
    return await call.control.sleep.wake(call.principal, call.sandbox)


@routes.add("PUT", f"{SANDBOX}/term", MANAGE, body=Term, returns=SandboxInfo)
async def set_term(call: Call) -> SandboxInfo:
    """Set, extend or remove a sandbox's time to live."""
    return await call.control.sleep.set_term(call.principal, call.sandbox, call.body)


@routes.add("PUT", f"{SANDBOX}/holder", MANAGE, body=Holder, status=204)
async def hold_sandbox(call: Call) -> None:
    """Have a sandbox deleted when a process ends, unless it is hibernated first."""
    call.control.sleep.hold(call.principal, call.sandbox, call.body)


@routes.add("DELETE", f"{SANDBOX}/holder", MANAGE, status=204)
async def release_sandbox(call: Call) -> None:
    """Delete a held sandbox now, unless it has been hibernated."""
    await call.control.sleep.release(call.principal, call.sandbox)


@routes.add("GET", "/v1/presence/{name}", USE, waits=True, status=204)
async def stay_present(call: Call) -> None:
    """Keep this open for as long as the holder with that presence lives. It is never answered."""
    with call.control.holders.present(call.principal, call.name):
        await asyncio.Event().wait()


@routes.add(
    "GET",
    "/v1/inactive",
    MANAGE,
    query=SandboxFilter,
    returns=list[Inactive],
    order=lambda item: by_age(item.sandbox),
    reveals=True,
)
async def list_inactive(call: Call) -> list[Inactive]:
    """List paused, failed and destroyed sandboxes, with the Git work that only they hold."""
    return await call.control.pruning.candidates(
        call.principal, call.query, call.page.cursor, call.page.enough
    )


@routes.add("POST", f"{SANDBOX}/prune", MANAGE, query=PruneQuery, returns=bool)
async def prune_sandbox(call: Call) -> bool:
    """Destroy a sandbox only if it has not been used since it was listed as inactive."""
    return await call.control.pruning.destroy(call.principal, call.sandbox, call.query.token)


@routes.add("GET", "/v1/usage", READ, query=UsageQuery, returns=UsageReport)
async def report_usage(call: Call) -> UsageReport:
    """Report running time and cost by size, and what each sandbox uses now."""
    return await call.control.usage.report(call.principal, call.query.sandbox)
