"""Routes of the Model Context Protocol, which offer a sandbox as tools."""

from typing import Any

from crannog.api.calls.route import OPEN, Call, Raw, RawStream, Routes
from crannog.api.mcp_server.toolset import Choice, named_sandbox
from crannog.api.mcp_server.transport import respond

# A tool is audited as the routes that it calls.
routes = Routes(query=Choice, routine=True)


@routes.add("POST", "/mcp", OPEN, body=dict[str, Any] | list[Any], returns=dict[str, Any], waits=True)
async def serve_mcp(call: Call) -> Raw | RawStream:
    """Take a message of MCP's Streamable HTTP. Tools work in `sandbox`, or else in the caller's own."""
    return await respond(call)


@routes.add("GET", "/mcp", OPEN, status=405)
async def refuse_mcp_stream(call: Call) -> Raw:
    """Tell an MCP client that the server sends nothing unasked."""
    return _only_post(call)


@routes.add("DELETE", "/mcp", OPEN, status=405)
async def refuse_mcp_session_end(call: Call) -> Raw:
    """Tell an MCP client that there is no session to end."""
    return _only_post(call)


def _only_post(call: Call) -> Raw:
    named_sandbox(call)  # A URL that is wrong gets the same error with every method.
    return Raw(b"", "text/plain", headers={"allow": "POST"})
