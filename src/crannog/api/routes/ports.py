"""Routes for a sandbox's ports."""

from crannog.api.calls.route import OPEN, SOCKET, Call, Query, Routes
from crannog.api.calls.sockets import bridge
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model.ports import Port, PortNumber, PortRequest

routes = Routes()


class PortQuery(Query):
    port: PortNumber


@routes.add("GET", f"{SANDBOX}/ports", OPEN, returns=tuple[Port, ...], routine=True)
async def list_ports(call: Call) -> tuple[Port, ...]:
    """Its published ports. The URL of a private preview carries the caller's token."""
    return call.control.ports.select(call.principal, call.sandbox)


@routes.add("POST", f"{SANDBOX}/ports", OPEN, body=PortRequest, returns=Port)
async def publish_port(call: Call) -> Port:
    """Publish a port: locally on the host's loopback, and on a server under its preview domain."""
    port = call.control.ports.publish(call.principal, call.sandbox, call.body)
    call.server.open_calls.review()  # It may have been public until now.
    return port


@routes.add("DELETE", f"{SANDBOX}/ports", OPEN, query=PortQuery, status=204)
async def unpublish_port(call: Call) -> None:
    """Close a published port, with its connections."""
    call.control.ports.unpublish(call.principal, call.sandbox, call.query.port)
    call.server.open_calls.review()


@routes.add(SOCKET, f"{SANDBOX}/tunnel", OPEN, query=PortQuery, routine=True)
async def forward_port(call: Call) -> None:
    """One TCP connection to a port on the sandbox's loopback, published or not."""
    async with call.control.ports.open_tunnel(call.principal, call.sandbox, call.query.port) as tunnel:
        await bridge(call.socket, *tunnel)
