"""A client of the Model Context Protocol, over either transport. Nothing a server says is trusted."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator
from typing import Protocol, TypeVar

from crannog.control.guests import untrusted_json
from crannog.control.tools.mcp_replies import Message, Outcome, Page, Reply, Tool
from crannog.model import codec
from crannog.model.errors import (
    CommandError,
    CrannogError,
    InvalidRequestError,
    TooLargeError,
    UnsupportedError,
)
from crannog.model.tools import McpResult, McpTool
from crannog.model.version import __version__

T = TypeVar("T")

MAX_MESSAGE = 16 << 20
MAX_TOOLS = 5000
STATELESS_VERSION = "2026-07-28"  # It has no handshake, and is spoken to servers that refuse one.

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_CLIENT = {"name": "crannog", "version": __version__}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS_VERSION,
    "io.modelcontextprotocol/clientInfo": _CLIENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_METHOD_NOT_FOUND, _INVALID_PARAMS, _HEADER_MISMATCH = -32601, -32602, -32020
_MAX_PAGES = 1000
_MAX_MESSAGES = 100_000  # That may come before an answer.
_MESSAGES_IN_A_TURN = 64
_MAX_ROUNDS = 1000
_FAREWELL_SECONDS, _CLOSING_SECONDS, _PROBE_SECONDS = 1, 3, 10


class SessionLostError(CommandError):
    """The server did not take the request, so it can be sent again in a new session."""


class Transport(Protocol):
    version: str | None

    def knows(self, tool: str) -> bool:
        """Whether it can carry a call of that without a listing first."""

    def admit(self, tool: str, schema: Message) -> bool:
        """Is shown each listed tool, and says whether it can carry calls of that."""

    async def is_open(self) -> bool: ...

    async def open(self) -> None:
        """Anew, whatever came before."""

    def exchange(self, request: Message) -> AsyncGenerator[bytes, None]:
        """Sends it, and gives the messages that follow. Raises where they end."""

    async def send(self, message: Message) -> None:
        """For one that gets no answer."""

    async def close(self) -> None: ...


class McpClient:
    def __init__(self, name: str, transport: Transport) -> None:
        self._name = name
        self._transport = transport
        self._opening = asyncio.Lock()
        self._session: object = None  # Stands for the handshake that holds now.

    async def tools(self) -> list[McpTool]:
        found: list[Tool] = []
        cursor, size = None, 0
        for _ in range(_MAX_PAGES):
            reply = await self._request("tools/list", {} if cursor is None else {"cursor": cursor})
            if reply.error and reply.error.code == _METHOD_NOT_FOUND:
                return []
            page = self._result(reply, Page)
            found += page.tools
            if len(found) > MAX_TOOLS or (size := size + len(codec.encode(page))) > MAX_MESSAGE:
                break
            # Before 2026 an empty cursor was not said to be one, and some servers end with it.
            cursor = page.next_cursor if self._is_stateless else page.next_cursor or None
            if cursor is None:
                admit = self._transport.admit
                return [self._described(tool) for tool in found if admit(tool.name, tool.input_schema)]
        raise TooLargeError(
            f"The MCP server {self._name} lists more than {MAX_TOOLS:,} tools, {_MAX_PAGES:,} pages"
            f" or {MAX_MESSAGE >> 20} MiB."
        )

    async def call(self, tool: str, arguments: Message) -> McpResult:
        params: Message = {"name": tool, "arguments": arguments}
        for count in range(_MAX_ROUNDS):
            outcome = self._result(await self._request_call(params), Outcome)
            if outcome.result_type == "complete":
                return McpResult(outcome.content, outcome.structured_content, bool(outcome.is_error))
            if outcome.input_requests or outcome.request_state is None:
                break
            params["requestState"] = outcome.request_state  # It only asks to be called again.
            await asyncio.sleep(min(count / 10, 1))
        raise UnsupportedError(f"The MCP server {self._name} asks for more input, which Crannog cannot give.")

    async def close(self) -> None:
        self._session = None
        with contextlib.suppress(CrannogError, TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await self._transport.close()

    @property
    def _is_stateless(self) -> bool:
        return self._transport.version == STATELESS_VERSION

    def _described(self, tool: Tool) -> McpTool:
        schemas = tool.input_schema, tool.output_schema
        return McpTool(self._name, tool.name, tool.description or "", *schemas, tool.annotations or {})

    async def _request_call(self, params: Message) -> Reply:
        session = await self._join(None)
        if not self._transport.knows(params["name"]):
            await self.tools()
        reply = await self._request("tools/call", params, session)
        if self._is_stateless and reply.error and reply.error.code == _HEADER_MISMATCH:  # Its schema changed.
            await self.tools()
            reply = await self._request("tools/call", params)
        return reply

    async def _request(self, method: str, params: Message, session: object = None) -> Reply:
        session = session or await self._join(None)
        try:
            return await self._ask(method, params)
        except SessionLostError:
            await self._join(session)
            return await self._ask(method, params)

    async def _join(self, lost: object) -> object:
        async with self._opening:
            if self._session in (None, lost) or not await self._transport.is_open():
                self._session = self._transport.version = None
                await self._transport.open()
                await self._shake_hands()
                self._session = object()
            return self._session

    async def _shake_hands(self) -> None:
        offer = {"protocolVersion": _VERSIONS[0], "capabilities": {}, "clientInfo": _CLIENT}
        try:
            version = self._result(await self._ask("initialize", offer), Message).get("protocolVersion")
        except (CommandError, InvalidRequestError):  # How a newer server refuses it is the server's choice.
            if await self._can_do_without():
                return
            raise
        if version not in _VERSIONS:
            raise UnsupportedError(
                f"The MCP server {self._name} speaks version {str(version)[:40]!r} of MCP."
            )
        self._transport.version = version
        await self._transport.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def _can_do_without(self) -> bool:
        self._transport.version = STATELESS_VERSION
        with contextlib.suppress(CrannogError, TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                versions = (await self._ask("server/discover", {})).result.get("supportedVersions")
            return isinstance(versions, list) and STATELESS_VERSION in versions
        return False

    async def _ask(self, method: str, params: Message) -> Reply:
        request_id = secrets.token_hex(8)
        if self._is_stateless:
            params = params | {"_meta": _ENVELOPE}
        request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        try:
            async with contextlib.aclosing(self._transport.exchange(request)) as messages:
                for count in range(1, _MAX_MESSAGES):
                    if reply := await self._hear(await anext(messages), request_id):
                        return reply
                    if not count % _MESSAGES_IN_A_TURN:
                        await asyncio.sleep(0)
        except asyncio.CancelledError:
            if method != "initialize":
                await self._cancel(request_id)
            raise
        raise TooLargeError(f"The MCP server {self._name} sent {_MAX_MESSAGES:,} messages, and no answer.")

    async def _hear(self, text: bytes, request_id: str) -> Reply | None:
        """Anything else is a notification, another call's answer, or a stray line of a log."""
        is_mine = request_id.encode() in text
        if not is_mine and not (len(text) < 1 << 16 and b'"method"' in text and b'"id"' in text):
            return None
        try:
            message = untrusted_json.parse(text)
        except ValueError as error:
            if is_mine and isinstance(error, TooLargeError):
                raise
            if is_mine and text.lstrip().startswith(b"{"):
                raise self._malformed("it is not JSON") from None
            return None
        if isinstance(message, list):  # A batch, which the revision 2025-03-26 allows.
            own = (each for each in message if isinstance(each, dict) and each.get("id") == request_id)
            message = next(own, None)
        if not isinstance(message, dict) or not isinstance(message.get("id"), str | int):
            return None
        if "method" not in message:
            return self._typed(message, Reply) if message["id"] == request_id else None
        refusal = {"error": {"code": _METHOD_NOT_FOUND, "message": "This client does not offer that."}}
        answer: Message = {"result": {}} if message["method"] == "ping" else refusal
        await self._transport.send({"jsonrpc": "2.0", "id": message["id"], **answer})
        return None

    async def _cancel(self, request_id: str) -> None:
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request_id}}
        with contextlib.suppress(CrannogError, TimeoutError):
            async with asyncio.timeout(_FAREWELL_SECONDS):
                await self._transport.send(notice)

    def _result(self, reply: Reply, kind: type[T]) -> T:
        if failure := reply.error:
            error = InvalidRequestError if failure.code == _INVALID_PARAMS else CommandError
            raise error(
                f"The MCP server {self._name} answered with an error: {failure.message[:1000].rstrip('.')}."
            )
        return self._typed(reply.result, kind)

    def _typed(self, value: Message, kind: type[T]) -> T:
        try:
            return codec.convert(value, kind)
        except InvalidRequestError as error:
            raise self._malformed(error.message[:200].rstrip(".")) from None

    def _malformed(self, fault: str) -> CommandError:
        return CommandError(f"The MCP server {self._name} sent a malformed answer: {fault}.")
