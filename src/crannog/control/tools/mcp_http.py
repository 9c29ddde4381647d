"""An MCP server behind streamable HTTP."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import urljoin

import h11

from crannog.control.guests.guests import Guests
from crannog.control.sandboxes.registry import Entry
from crannog.control.tools.event_stream import EventStream
from crannog.control.tools.inside_http import Exchange, InsideHttp
from crannog.control.tools.mcp_client import (
    MAX_MESSAGE,
    MAX_TOOLS,
    STATELESS_VERSION,
    SessionLostError,
)
from crannog.control.tools.mcp_headers import Mirrors, headers_for, mirrors_of
from crannog.control.tools.mcp_replies import Message
from crannog.control.tools.mcp_rules import address_of
from crannog.model.errors import (
    CommandError,
    CrannogError,
    InvalidRequestError,
    TooLargeError,
    UnreachableError,
)
from crannog.model.tools import McpServer
from crannog.model.version import __version__

Headers = dict[str, str]

_MAX_REDIRECTS = 3
_SHOWN_BODY = 300
_PLAIN = re.compile(r"[!-~]{1,1024}")
_NEEDS_KEY = "`crannog mcp add` takes its key with --secret or --header. Crannog does not sign in with OAuth."
_NEEDS_STREAMABLE = "Give the URL of its streamable HTTP endpoint. The older SSE transport is not spoken."
_HINTS = {401: _NEEDS_KEY, 404: _NEEDS_STREAMABLE, 405: _NEEDS_STREAMABLE}


class HttpTransport:
    def __init__(self, name: str, server: McpServer, entry: Entry, guests: Guests) -> None:
        assert server.url
        self.version: str | None = None
        self._name, self._server, self._url = name, server, server.url
        self._address = address_of(server.url)
        self._http = InsideHttp(self._address, entry, guests)
        self._session_id: str | None = None
        self._has_had_session = False  # Another call may be opening the next one.
        self._mirrors: dict[str, Mirrors] = {}  # By tool.

    def knows(self, tool: str) -> bool:
        return self.version != STATELESS_VERSION or tool in self._mirrors

    def admit(self, tool: str, schema: Message) -> bool:
        if self.version != STATELESS_VERSION:
            return True
        if len(self._mirrors) > 2 * MAX_TOOLS:
            self._mirrors.clear()
        mirrors = mirrors_of(schema)
        self._mirrors[tool] = mirrors or {}
        return mirrors is not None

    async def is_open(self) -> bool:
        return True  # Only a request can tell.

    async def open(self) -> None:
        self._session_id = None

    async def exchange(self, request: Message) -> AsyncGenerator[bytes, None]:
        """A server may end its stream early, and go on with it when it is asked again."""
        events = EventStream()
        opening, sent = self._request("POST", request, {}), request
        while True:
            async with opening as (exchange, status, headers):
                if status >= 300 or not headers.get("content-type", "").startswith("text/event-stream"):
                    yield (body := await self._whole(exchange, status, headers, sent))
                    raise CommandError(f"The MCP server {self._name} did not answer in MCP: {_shown(body)}")
                events.restart()
                while piece := await exchange.read():
                    for data in events.feed(piece):
                        yield data
                    self._check_size(events.held)
            if not _PLAIN.fullmatch(events.last_id):
                raise CommandError(f"The MCP server {self._name} ended its reply before it answered.")
            await asyncio.sleep(events.retry_seconds)
            opening, sent = self._request("GET", None, {"last-event-id": events.last_id}), {}

    async def send(self, message: Message) -> None:
        if self.version == STATELESS_VERSION:  # There, to close a request's connection is to cancel it.
            return
        async with self._request("POST", message, {}) as (exchange, status, headers):
            if status >= 300:
                await self._whole(exchange, status, headers, message)

    async def close(self) -> None:
        if self._session_id:
            async with self._request("DELETE", None, {}):
                pass

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, message: Message | None, more: Headers
    ) -> AsyncIterator[tuple[Exchange, int, Headers]]:
        body = json.dumps(message).encode() if message else b""
        given = self._headers(message) | more | {"content-length": str(len(body))}
        try:
            for _ in range(_MAX_REDIRECTS):
                request = h11.Request(method=method, target=self._address.target, headers=list(given.items()))
                async with self._http.connection() as exchange:
                    response = await exchange.begin(request, body)
                    status = response.status_code
                    headers = {name.decode(): value.decode("latin-1") for name, value in response.headers}
                    if status in (307, 308):
                        self._move_to(headers.get("location", ""))
                        continue
                    if not self.version and _PLAIN.fullmatch(session_id := headers.get("mcp-session-id", "")):
                        self._session_id, self._has_had_session = session_id, True
                    yield exchange, status, headers
                    return
        except CrannogError:
            raise
        except OSError as error:
            cause = (
                getattr(error, "verify_message", None)
                or error.strerror
                or str(error)
                or "the connection closed"
            )
            raise UnreachableError(
                f"The sandbox cannot reach the MCP server {self._name} at {self._address.authority}: {cause}."
            ) from None
        raise CommandError(f"The MCP server {self._name} redirects without end.")

    def _headers(self, message: Message | None) -> Headers:
        headers = {"host": self._address.authority, "user-agent": f"crannog/{__version__}"}
        headers |= {name.lower(): value for name, value in self._server.headers.items()}
        headers |= {"accept": "application/json, text/event-stream", "accept-encoding": "identity"}
        optional = {
            "content-type": "application/json" if message else None,
            "mcp-session-id": self._session_id,
            "mcp-protocol-version": self.version,
        }
        if message and self.version == STATELESS_VERSION:
            headers |= headers_for(message, self._mirrors)
        return headers | {name: value for name, value in optional.items() if value}

    def _move_to(self, location: str) -> None:
        """Only within its host, whose headers these are."""
        with contextlib.suppress(InvalidRequestError, ValueError):
            address = address_of(url := urljoin(self._url, location))
            if address[:3] == self._address[:3]:
                self._url, self._address = url, self._address._replace(target=address.target)
                return
        raise CommandError(
            f"The MCP server {self._name} redirects to another host: {location[:_SHOWN_BODY]!r}.",
            "If you trust that URL, add the server with it.",
        )

    async def _whole(self, exchange: Exchange, status: int, headers: Headers, request: Message) -> bytes:
        """A failure is raised, unless it holds the protocol's own answer to the request."""
        body = bytearray()
        while piece := await exchange.read():
            body += piece
            self._check_size(len(body))
        # The protocol says 404, and older servers say 400.
        is_lost = status == 404 or (status == 400 and b"session" in body.lower())
        if is_lost and self._has_had_session and request.keys() >= {"id", "method"}:
            raise SessionLostError(f"The MCP server {self._name} answered {status}: {_shown(body)}")
        is_answer = status in (400, 404) and "id" in request and b'"jsonrpc"' in body
        if status < 300 or (is_answer and str(request["id"]).encode() in body):
            return bytes(body)
        if "crannog-reason" in headers:
            raise UnreachableError(f"The sandbox cannot reach the MCP server {self._name}. {_shown(body)}")
        raise CommandError(
            f"The MCP server {self._name} answered {status}: {_shown(body)}", _HINTS.get(status, "")
        )

    def _check_size(self, size: int) -> None:
        if size > MAX_MESSAGE:
            raise TooLargeError(
                f"The MCP server {self._name} sent a message of more than {MAX_MESSAGE >> 20} MiB."
            )


def _shown(body: bytes | bytearray) -> str:
    return body[:_SHOWN_BODY].decode(errors="replace").strip() or "(nothing)"
