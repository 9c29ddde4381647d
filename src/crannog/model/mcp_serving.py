"""What `crannog mcp serve` and `/mcp` share: JSON-RPC's shapes, and how a client's sandbox is found again."""

import hashlib
import json
from typing import Any

Json = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
HEADER_MISMATCH = -32020
UNSUPPORTED_VERSION = -32022

LABEL = "mcp"
EVENT_STREAM = "text/event-stream"
VERSION_IN_META = "io.modelcontextprotocol/protocolVersion"


def sandbox_key(*identity: object) -> str:
    """All that defines the sandbox is in its key, so narrower options never find one made with wider."""
    return f"mcp-{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:24]}"


def is_id(value: object) -> bool:
    return type(value) in (str, int)


def error_reply(request_id: object, code: int, message: str, data: object = None) -> Json:
    error = {"code": code, "message": _valid(message)} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": request_id if is_id(request_id) else None, "error": error}


def result_reply(request_id: object, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def text_content(text: str) -> Json:
    return {"type": "text", "text": _valid(text)}


def _valid(text: str) -> str:
    """Clients refuse the lone surrogates that stand for a file name's stray bytes."""
    return text.encode(errors="backslashreplace").decode()
