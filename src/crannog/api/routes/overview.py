"""Routes for the dashboard's list, details and clean-up. None of them wakes a sandbox or keeps it awake."""

import contextlib
import functools
from collections.abc import AsyncGenerator
from typing import cast

from crannog.api.calls.route import MANAGE, OPEN, READ, Call, RawStream, Routes, Stream
from crannog.api.routes import commands
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model import codec
from crannog.model.commands import ProcessInfo
from crannog.model.dashboard import CleanupPlan, CleanupRequest, CleanupResult, Moment, Sample
from crannog.model.sandbox import SandboxFilter

routes = Routes()

WATCHED = f"{SANDBOX}/watched/processes"
_LINES = "application/x-ndjson"


class CleanupQuery(SandboxFilter, frozen=True, forbid_unknown_fields=True):
    check: bool = True


@routes.add("GET", "/v1/sandbox-feed", READ, gives=_LINES, waits=True)
async def follow_sandboxes(call: Call) -> RawStream:
    """Follow the list of sandboxes: all of them in one line, and then those that change."""

    async def lines() -> AsyncGenerator[bytes]:
        updates = call.control.list_feed.follow(lambda: call.server.authenticate(call.request))
        async with contextlib.aclosing(updates):
            async for update in updates:
                yield codec.encode_compactly(update) + b"\n"

    return RawStream(lines(), _LINES)


@routes.add("GET", f"{SANDBOX}/timeline", READ, returns=list[Moment])
async def get_timeline(call: Call) -> list[Moment]:
    """List a sandbox's creation and the latest things that happened to it, oldest first."""
    return call.control.timelines.of(call.principal, call.sandbox)


@routes.add("GET", f"{SANDBOX}/samples", READ, returns=list[Sample])
async def sample_usage(call: Call) -> list[Sample]:
    """Measure a sandbox's CPU, memory and disk, and list that with what earlier calls measured."""
    return await call.control.sampling.recent(call.principal, call.sandbox)


@routes.add("GET", WATCHED, OPEN, returns=list[ProcessInfo], routine=True)
async def watch_processes(call: Call) -> list[ProcessInfo]:
    """List the commands of a sandbox, only if it runs."""
    entry = await call.control.onlooker.find_running(call.principal, call.sandbox)
    return await call.control.onlooker.ask(entry, "processes", {}, list[ProcessInfo])


@routes.add(
    "GET",
    f"{WATCHED}/{{process}}/output",
    OPEN,
    query=commands.OutputQuery,
    gives="application/octet-stream",
    waits=True,
)
async def watch_output(call: Call) -> Stream:
    """Read a process's output, only if its sandbox runs."""
    await call.control.onlooker.find_running(call.principal, call.sandbox)
    return cast(Stream, await commands.read_output(call))


@routes.add("GET", "/v1/cleanup", MANAGE, query=CleanupQuery, returns=CleanupPlan, reveals=True, waits=True)
async def plan_cleanup(call: Call) -> CleanupPlan:
    """List all that a clean-up would destroy, and what it would spare. `check` looks for unsaved Git work."""
    return await call.control.pruning.plan(call.principal, call.query, check=call.query.check)


@routes.add("POST", "/v1/cleanup", MANAGE, body=CleanupRequest, returns=CleanupResult)
async def clean_up(call: Call) -> CleanupResult:
    """Destroy those of the named sandboxes that have not been used since the plan was made."""
    audit = functools.partial(call.audit, "prune_sandbox")
    return await call.control.pruning.destroy_all(call.principal, call.body.tokens, audit)
