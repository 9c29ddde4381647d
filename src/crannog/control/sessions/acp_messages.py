"""The parts of the Agent Client Protocol's messages that Crannog reads and writes."""

import json
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, field

from crannog.model.errors import SandboxFailedError
from crannog.model.sessions import EventType
from crannog.model.tools import McpServer
from crannog.model.version import __version__

T = TypeVar("T")
Name = Annotated[str, Meta(min_length=1, max_length=512)]

VERSION = 1
# With no `fs` or `terminal` on offer, the agent works in the sandbox by itself.
HELLO = {
    "protocolVersion": VERSION,
    "clientCapabilities": {"session": {"notices": {}}},  # Or its warnings would be part of the reply.
    "clientInfo": {"name": "crannog", "version": __version__},
}

# Claude Code tries a request again for minutes, and its adapter tells of that only in this way.
SESSION_META = {"claudeCode": {"emitRawSDKMessages": [{"type": "system", "subtype": "api_retry"}]}}
RETRY_METHOD = "_claude/sdkMessage"

_METHOD_NOT_FOUND, _INVALID_PARAMS = -32601, -32602
_MAX_QUOTED = 2000
_SPOKEN: dict[object, EventType] = {"agent_message_chunk": "text", "agent_thought_chunk": "thought"}


class _Message(msgspec.Struct, rename="camel"):
    pass


class Error(_Message):
    message: str = ""
    data: Any = None

    def explained(self) -> str:
        return f"{self.message} {json.dumps(self.data) if self.data else ''}".strip()[:_MAX_QUOTED]


class Incoming(_Message):
    id: int | Name | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Error | None = None


class _McpCapabilities(_Message):
    http: bool | None = False


class _SessionCapabilities(_Message):
    resume: Any = None


class Capabilities(_Message):
    load_session: bool | None = False
    mcp_capabilities: _McpCapabilities = field(default_factory=_McpCapabilities)
    session_capabilities: _SessionCapabilities = field(default_factory=_SessionCapabilities)


class Greeting(_Message):
    protocol_version: int
    agent_capabilities: Capabilities = field(default_factory=Capabilities)


class Opened(_Message):
    session_id: Name


class Stop(_Message):
    stop_reason: Name


class Update(_Message):
    session_id: str
    update: dict[str, Any]


class _Retry(msgspec.Struct):
    attempt: int
    max_retries: int
    error_status: int | None = None


class Retrying(_Message):
    message: _Retry

    @property
    def is_hopeless(self) -> bool:
        """After the first 401 it looks for a newer login."""
        return self.message.error_status == 401 and self.message.attempt > 1

    def explained(self) -> str:
        status, attempt = self.message.error_status, f"{self.message.attempt} of {self.message.max_retries}"
        cause = f"answered {status}" if status else "cannot be reached"
        return f"The model's API {cause}. The agent tries again ({attempt})."


class _Option(_Message):
    option_id: Name
    kind: str


class _Question(_Message):
    options: list[_Option]


def understood(result: object, kind: type[T], method: str) -> T:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError as error:
        raise SandboxFailedError(f"The agent's answer to {method} is malformed: {error}.") from None


def server(name: str, definition: McpServer) -> dict[str, object]:
    def pairs(values: dict[str, str]) -> list[dict[str, str]]:
        return [{"name": key, "value": value} for key, value in values.items()]

    if definition.url:
        return {"type": "http", "name": name, "url": definition.url, "headers": pairs(definition.headers)}
    # The protocol wants an absolute path, and only the sandbox can search its PATH.
    search = [] if definition.command[0].startswith("/") else ["/bin/sh", "-c", 'exec "$@"', "sh"]
    command, *arguments = (*search, *definition.command)
    return {"name": name, "command": command, "args": arguments, "env": pairs(definition.env)}


def answer_to(request: Incoming, *, is_cancelled: bool) -> dict[str, Any]:
    """Whatever the agent asks leave for is allowed, since the sandbox is the boundary."""
    if request.method != "session/request_permission":
        return {"id": request.id, "error": {"code": _METHOD_NOT_FOUND, "message": "Method not found"}}
    try:
        question = msgspec.convert(request.params, _Question)
    except msgspec.ValidationError as error:  # Without an answer it would wait for ever.
        return {"id": request.id, "error": {"code": _INVALID_PARAMS, "message": str(error)}}
    options = {each.kind: each.option_id for each in question.options[::-1]}
    chosen = None if is_cancelled else options.get("allow_once") or options.get("allow_always")
    outcome = {"outcome": "selected", "optionId": chosen} if chosen else {"outcome": "cancelled"}
    return {"id": request.id, "result": {"outcome": outcome}}


def event_of(news: Update, conversation: str | None) -> tuple[EventType, str, dict[str, Any]]:
    """What a subagent says, under another id, is no part of the reply."""
    update = news.update
    match update:
        case {"sessionUpdate": str(kind), "content": {"type": "text", "text": str(text)}} if (
            kind in _SPOKEN and news.session_id == conversation
        ):
            return _SPOKEN[kind], text, {}
        case {"sessionUpdate": "tool_call" | "tool_call_update"}:
            return "tool", str(update.get("title") or "")[:_MAX_QUOTED], update
        case {"sessionUpdate": "notice", "title": str(title)}:
            detail = update.get("description")
            return "notice", (f"{title.rstrip('.')}: {detail}" if detail else title)[:_MAX_QUOTED], update
    return "update", "", update
