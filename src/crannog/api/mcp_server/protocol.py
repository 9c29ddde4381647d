"""The Model Context Protocol's requests, in both its forms: after a handshake, and each standing alone."""

import base64
import functools
from typing import Any, Literal

import msgspec

from crannog.api.calls.route import Call
from crannog.api.mcp_server.toolset import INSTRUCTIONS, TOOLS, call_tool
from crannog.model import mcp_serving as rpc
from crannog.model.mcp_serving import Json
from crannog.model.version import __version__

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSIONS = ("2026-07-28",)

_CAPABILITIES_IN_META = "io.modelcontextprotocol/clientCapabilities"
_SERVER = {"name": "crannog", "title": "Crannog", "version": __version__}
_OFFER = {"capabilities": {"tools": {}}, "instructions": INSTRUCTIONS}
_CACHING = {"cacheScope": "public", "ttlMs": 60_000}
_STATELESS_RESULT = {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}


class Refusal(Exception):
    """A JSON-RPC error, with its status under HTTP."""

    def __init__(self, status: int, code: int, message: str, data: object = None) -> None:
        self.status = status
        self.details = code, message, data


class Message(msgspec.Struct):
    """One without an id is a notification."""

    jsonrpc: Literal["2.0"]
    method: str
    id: int | str | msgspec.UnsetType = msgspec.UNSET
    params: dict[str, Any] | None = None

    def get(self, name: str) -> Any:
        return (self.params or {}).get(name)

    @property
    def meta(self) -> Json:
        return meta if isinstance(meta := self.get("_meta"), dict) else {}

    @property
    def is_stateless(self) -> bool:
        return rpc.VERSION_IN_META in self.meta and self.method != "initialize"


def parse(call: Call, given: object) -> Message:
    try:
        message = msgspec.convert(given, Message)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Refusal(400, rpc.INVALID_REQUEST, f"This is not a JSON-RPC request: {error}.") from None
    version = call.request.headers.get("mcp-protocol-version")
    if message.is_stateless:
        _check_stateless(call, message)
    elif version in STATELESS_VERSIONS and message.id is not msgspec.UNSET:
        raise Refusal(400, rpc.INVALID_PARAMS, f"params._meta lacks {rpc.VERSION_IN_META}.")
    elif version not in (None, *HANDSHAKE_VERSIONS, *STATELESS_VERSIONS) and message.method != "initialize":
        raise _unsupported(version)
    return message


async def answer(call: Call, sandbox: str | None, message: Message) -> Json:
    """The result of a request."""
    result: Json
    match message.method, message.is_stateless:
        case "tools/call", _:
            name, arguments = message.get("name"), message.get("arguments") or {}
            if not isinstance(name, str) or name not in TOOLS:
                raise Refusal(200, rpc.INVALID_PARAMS, f"There is no such tool. Use {', '.join(TOOLS)}.")
            if not isinstance(arguments, dict):
                raise Refusal(200, rpc.INVALID_PARAMS, "`arguments` must be an object.")
            result = await call_tool(call, sandbox, TOOLS[name], arguments)
        case "tools/list", is_stateless:
            result = {"tools": _listing(), **(_CACHING if is_stateless else {})}
        case "server/discover", True:
            result = {"supportedVersions": (*HANDSHAKE_VERSIONS, *STATELESS_VERSIONS), **_OFFER, **_CACHING}
        case "initialize", _:
            wanted = message.get("protocolVersion")
            version = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            result = {"protocolVersion": version, "serverInfo": _SERVER, **_OFFER}
        case "ping", False:
            result = {}
        case method, is_stateless:  # After a handshake, 404 would say that the session is over.
            raise Refusal(404 if is_stateless else 200, rpc.METHOD_NOT_FOUND, f"No method {method[:100]!r}.")
    return result | _STATELESS_RESULT if message.is_stateless else result


@functools.cache
def _listing() -> list[Json]:
    return [each.describe() for each in TOOLS.values()]


def _check_stateless(call: Call, message: Message) -> None:
    version = message.meta[rpc.VERSION_IN_META]
    lacks_capabilities = _CAPABILITIES_IN_META not in message.meta and message.id is not msgspec.UNSET
    if not isinstance(version, str) or lacks_capabilities:
        raise Refusal(
            400, rpc.INVALID_PARAMS, f"params._meta needs {rpc.VERSION_IN_META} and {_CAPABILITIES_IN_META}."
        )
    # A proxy may act on these headers, so they must say what the body does.
    mirrored = {"mcp-protocol-version": version, "mcp-method": message.method}
    if message.method == "tools/call" and isinstance(name := message.get("name"), str):
        mirrored["mcp-name"] = name
    for header, value in () if call.query.stdio else mirrored.items():
        wrapped = f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
        if call.request.headers.getlist(header) not in ([value], [wrapped]):
            raise Refusal(400, rpc.HEADER_MISMATCH, f"The header {header} does not match the body.")
    if version not in STATELESS_VERSIONS:
        raise _unsupported(version)


def _unsupported(version: object) -> Refusal:
    versions = {"supported": (*HANDSHAKE_VERSIONS, *STATELESS_VERSIONS), "requested": version}
    return Refusal(400, rpc.UNSUPPORTED_VERSION, "Unsupported protocol version.", versions)
