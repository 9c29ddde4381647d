"""Carries one request into a sandbox and its response out, at the pace of whoever receives."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Callable

import h11
from starlette.types import Receive, Send

from crannog.api.previews.heads import Headers
from crannog.control.ports.tunnels import Tunnel
from crannog.gateway.http_parser import http_parser
from crannog.model.errors import CrannogError, InvalidRequestError

_PIECE = 1 << 18
_MAX_HEADERS = 1000  # With those of any informational responses before it.
_EVENTS_IN_A_TURN = 16
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class BadGatewayError(CrannogError):
    http_status = 502


def has_body(headers: Headers) -> bool:
    return any(
        name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
        for name, value in headers
    )


class Relay:
    def __init__(self, tunnel: Tunnel, receive: Receive, send: Send) -> None:
        self._tunnel, self._receive, self._send = tunnel, receive, send
        self._loop = asyncio.get_running_loop()
        self._http = http_parser(h11.CLIENT)
        self._upload: asyncio.Task[None] | None = None
        self.has_heard = False

    @property
    def leaves_stream_clean(self) -> bool:
        """Not after a body, which a server may have left unread and would take for the next request."""
        is_done = self._http.our_state is self._http.their_state is h11.DONE
        return is_done and not self._upload and not self._http.trailing_data[0]

    async def carry(
        self, method: str, target: bytes, headers: Headers, rewrite: Callable[[int, Headers], Headers]
    ) -> None:
        try:
            head = self._http.send(h11.Request(method=method, target=target, headers=headers))
        except h11.LocalProtocolError:
            raise InvalidRequestError("The request is not well-formed HTTP.") from None
        try:
            await self._loop.sock_sendall(self._tunnel.stream, head)
            if has_body(headers):
                self._upload = asyncio.create_task(self._pass_body())
            else:
                self._http.send(h11.EndOfMessage())
            await self._pass_response(rewrite)
        except (OSError, h11.RemoteProtocolError):
            raise BadGatewayError("The response of the sandbox's server is cut short or malformed.") from None
        finally:
            if self._upload:  # It must have let go of the stream before that is closed.
                self._upload.cancel()
                await asyncio.wait([self._upload])

    async def _pass_body(self) -> None:
        # A server that stops reading may still have answered.
        with contextlib.suppress(OSError, h11.LocalProtocolError):
            async for data in self._from_visitor():
                await self._loop.sock_sendall(self._tunnel.stream, self._http.send(h11.Data(data)))
            await self._loop.sock_sendall(self._tunnel.stream, self._http.send(h11.EndOfMessage()))

    async def _pass_response(self, rewrite: Callable[[int, Headers], Headers]) -> None:
        steps = lines = 0
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if not (steps := steps + 1) % _EVENTS_IN_A_TURN:  # One read can hold thousands of tiny chunks.
                await asyncio.sleep(0)
            if event is h11.NEED_DATA:
                self._http.receive_data(await self._from_sandbox())
            elif isinstance(event, h11.Data):
                await self._to_visitor(event.data)
            elif not isinstance(event, h11.Response | h11.InformationalResponse):
                raise ConnectionResetError
            elif (lines := lines + 1 + len(event.headers)) > _MAX_HEADERS:
                raise h11.RemoteProtocolError("too many headers")
            elif event.status_code == 101 or event.status_code >= 200:
                status, headers = event.status_code, list(event.headers)
                if status > 599 or any(_CONTROL_CHARACTER.search(value) for _, value in headers):
                    raise h11.RemoteProtocolError("bad head")
                await self._send(
                    {"type": "http.response.start", "status": status, "headers": rewrite(status, headers)}
                )
                if status == 101:
                    return await self._pass_bare_bytes()
        return await self._send({"type": "http.response.body"})

    async def _pass_bare_bytes(self) -> None:
        async def inward() -> None:
            with contextlib.suppress(OSError):
                async for data in self._from_visitor():
                    await self._loop.sock_sendall(self._tunnel.stream, data)

        self._upload = asyncio.create_task(inward())
        data = self._http.trailing_data[0] or await self._from_sandbox()
        while data:
            await self._to_visitor(data)
            data = await self._from_sandbox()

    async def _from_visitor(self) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            message = await self._receive()
            if message["type"] != "http.request":
                raise ConnectionResetError
            has_more = message["more_body"]
            if message["body"]:
                self._tunnel.note_inward()
                yield message["body"]

    async def _from_sandbox(self) -> bytes:
        data = await self._loop.sock_recv(self._tunnel.stream, _PIECE)
        self.has_heard |= bool(data)
        self._tunnel.note_outward()
        return data

    async def _to_visitor(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})
