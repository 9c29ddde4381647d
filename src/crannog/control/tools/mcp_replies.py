"""The parts of an MCP server's replies that Crannog reads."""

from typing import Any

import msgspec

Message = dict[str, Any]


class _Failure(msgspec.Struct):
    code: int = 0
    message: str = ""


class Reply(msgspec.Struct):
    result: Message = {}
    error: _Failure | None = None


class Tool(msgspec.Struct, rename="camel"):
    name: str
    description: str | None = None
    input_schema: Message = {}
    output_schema: Message | None = None
    annotations: Message | None = None


class Page(msgspec.Struct, rename="camel"):
    tools: list[Tool]
    next_cursor: str | None = None


class Outcome(msgspec.Struct, rename="camel"):
    content: list[Message] = []
    structured_content: Any = None
    is_error: bool | None = None
    result_type: str = "complete"
    input_requests: Message | None = None
    request_state: str | None = None
