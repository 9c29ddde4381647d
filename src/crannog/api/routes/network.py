"""Routes for network rules and the network log."""

from typing import Annotated

import msgspec

from crannog.api.calls.route import OPEN, READ, USE, Call, Query, Routes
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model.network import NetworkEvent, PolicyChange, PolicyInfo, PolicyScope, Verdict
from crannog.model.sandbox import Word

routes = Routes()

POLICY = "policy.manage"


class CheckQuery(PolicyScope, frozen=True, forbid_unknown_fields=True, kw_only=True):
    target: Annotated[str, msgspec.Meta(max_length=4096)]
    method: Word | None = None


class LogQuery(Query):
    sandbox: Word | None = None


@routes.add("GET", "/v1/policy", (*READ, POLICY), query=PolicyScope, returns=PolicyInfo)
async def get_policy(call: Call) -> PolicyInfo:
    """List the network rules in force, each with its origin."""
    return call.control.policies.describe(call.principal, call.query)


@routes.add("PATCH", "/v1/policy", (*USE, POLICY), query=PolicyScope, body=PolicyChange, status=204)
async def change_policy(call: Call) -> None:
    """Change the rules of the workspace, a profile or a sandbox. Open connections are judged again."""
    async with call.control.changing(call.principal):
        call.control.policies.change(call.principal, call.query, call.body)


@routes.add("GET", "/v1/policy/check", (*READ, POLICY), query=CheckQuery, returns=Verdict)
async def check_destination(call: Call) -> Verdict:
    """Say whether a host, a host and port, or a URL may be reached, and why."""
    return await call.control.policies.check(call.principal, call.query, call.query.target, call.query.method)


@routes.add(
    "GET", "/v1/policy/log", (*OPEN, POLICY), query=LogQuery, reveals=True, returns=list[NetworkEvent]
)
async def read_network_log(call: Call) -> list[NetworkEvent]:
    """List what sandboxes reached and were refused, the most recent last."""
    return await call.control.network_log.events(call.principal, call.query.sandbox)


@routes.add("GET", f"{SANDBOX}/denials", OPEN, returns=list[NetworkEvent], routine=True)
async def list_denials(call: Call) -> list[NetworkEvent]:
    """List what the gateway has refused the sandbox."""
    events = await call.control.network_log.events(call.principal, call.sandbox)
    return [event for event in events if not event.allowed]
