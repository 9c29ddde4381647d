"""Routes for sandboxes themselves."""

from crannog.api.calls.paging import by_age, by_name
from crannog.api.calls.route import MANAGE, OPEN, READ, USE, Call, Routes
from crannog.model.errors import InvalidRequestError
from crannog.model.providers import LeastIsolation, ProviderInfo
from crannog.model.sandbox import SandboxFilter, SandboxInfo, SandboxSpec

routes = Routes()

SANDBOX = "/v1/sandboxes/{sandbox}"


def request_id_of(call: Call) -> str | None:
    request_id = call.request.headers.get("idempotency-key")
    if len(request_id or "") > 256:
        raise InvalidRequestError("Idempotency-Key is longer than 256 characters.")
    return request_id


@routes.add("POST", "/v1/sandboxes", USE, body=SandboxSpec, returns=SandboxInfo, status=201)
async def create_sandbox(call: Call) -> SandboxInfo:
    """Create a sandbox. Requests with the same `Idempotency-Key` header make one."""
    return await call.control.sandboxes.create(call.principal, call.body, request_id_of(call))


@routes.add("GET", "/v1/sandboxes", READ, query=SandboxFilter, returns=list[SandboxInfo], order=by_age)
async def list_sandboxes(call: Call) -> list[SandboxInfo]:
    """List sandboxes, oldest first."""
    return call.control.sandboxes.select(call.principal, call.query, call.page.cursor, call.page.enough)


@routes.add("GET", "/v1/providers", READ, returns=list[ProviderInfo], order=by_name)
async def list_providers(call: Call) -> list[ProviderInfo]:
    """List where sandboxes can run: the server's own providers, and the workspace's runners."""
    return call.control.placement.select(call.principal)


@routes.add("GET", "/v1/isolation", (*READ, "policy.manage"), returns=LeastIsolation)
async def get_least_isolation(call: Call) -> LeastIsolation:
    """Get the least isolation that the workspace requires."""
    return LeastIsolation(call.control.profiles.requirements.of(call.principal.workspace).least)


@routes.add("PUT", "/v1/isolation", ("policy.manage",), body=LeastIsolation, status=204)
async def set_least_isolation(call: Call) -> None:
    """Require a least isolation of the workspace. Weaker sandboxes are stopped, and keep their files."""
    async with call.control.changing(call.principal):
        call.control.profiles.requirements.set(call.principal, call.body.least)
        call.control.make_durable()


@routes.add("GET", SANDBOX, READ, returns=SandboxInfo)
async def get_sandbox(call: Call) -> SandboxInfo:
    """Describe a sandbox, by its id or name."""
    return await call.control.sandboxes.get(call.principal, call.sandbox)


@routes.add("DELETE", SANDBOX, MANAGE, status=204)
async def delete_sandbox(call: Call) -> None:
    """Delete a sandbox and its files, whatever its status."""
    await call.control.sandboxes.delete(call.principal, call.sandbox)


@routes.add("GET", f"{SANDBOX}/failure-log", OPEN, returns=str)
async def get_failure_log(call: Call) -> str:
    """Get the output of the setup or service that made a sandbox fail."""
    return call.control.sandboxes.failure_log(call.principal, call.sandbox)
