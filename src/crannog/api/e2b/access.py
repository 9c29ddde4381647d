"""The routes of /v1 that give E2B's clients their way in."""

from crannog.api.calls.route import USE, Call, Routes
from crannog.model.e2b import Access, AccessRequest

routes = Routes(for_browsers=False)


@routes.add("POST", "/v1/e2b", USE, body=AccessRequest, returns=Access)
async def open_e2b(call: Call) -> Access:
    """Get a key for E2B's API, which lasts as long as the caller's own. The local daemon opens a port."""
    url = await call.server.open_e2b(call.body.port)
    return Access(url, call.control.e2b_tokens.key(call.principal))


@routes.add("DELETE", "/v1/e2b", ("server.manage",), status=204)
async def close_e2b(call: Call) -> None:
    """Close the local daemon's port for E2B's API, and revoke its key and tokens."""
    call.server.close_e2b()
