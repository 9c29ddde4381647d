"""Routes for a sandbox's ports."""

from crannog.api.route import OPEN, Call, Query, Routes
from crannog.api.sandboxes import SANDBOX
from crannog.model.ports import Port, PortNumber, PortRequest

routes = Routes()


class PortQuery(Query):
    port: PortNumber


@routes.add("POST", f"{SANDBOX}/ports", OPEN, body=PortRequest, returns=Port)
async def publish_port(call: Call) -> Port:
    """Publish a port on the host's loopback."""
    return call.control.ports.publish(call.principal, call.sandbox, call.body)


@routes.add("DELETE", f"{SANDBOX}/ports", OPEN, query=PortQuery, status=204)
async def unpublish_port(call: Call) -> None:
    """Close a published port, with its connections."""
    call.control.ports.unpublish(call.principal, call.sandbox, call.query.port)
