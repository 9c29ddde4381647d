"""Hands a request for a WebSocket to the application as plain HTTP, whose two bodies are the bare bytes.

So a preview's frames, extensions and subprotocols pass untouched, and no message is gathered.
"""

import asyncio
from typing import Any

from starlette.types import Message
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from crannog.api.previews.front import Peer

_PIECE = 1 << 18


class Upgraded(asyncio.Protocol):
    def __init__(self, http: HttpToolsProtocol) -> None:
        self.transport = http.transport
        self._http = http
        self._reader = asyncio.StreamReader()
        self._reader.set_transport(self.transport)
        self._lost: asyncio.Future[None] = http.loop.create_future()

    def begin(self) -> None:
        http = self._http
        connections: set[Any] = http.connections
        connections.discard(http)
        connections.add(self)
        self.transport.set_protocol(self)
        path, _, query = http.url.partition(b"?")
        peer = Peer(self._lost, self.transport.abort, can_switch=True)
        scope = {**http.scope, "raw_path": path, "query_string": query, "peer": peer}
        task = http.loop.create_task(http.app(scope, self._receive, self._send))
        http.tasks.add(task)
        task.add_done_callback(http.tasks.discard)
        task.add_done_callback(lambda _: self.transport.close())

    def data_received(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        connections: set[Any] = self._http.connections
        connections.discard(self)
        self._lost.set_result(None)

    def pause_writing(self) -> None:
        self._http.flow.pause_writing()

    def resume_writing(self) -> None:
        self._http.flow.resume_writing()

    def shutdown(self) -> None:
        """uvicorn calls this as it stops."""
        self.transport.close()

    async def _receive(self) -> Message:
        return {"type": "http.request", "body": await self._reader.read(_PIECE), "more_body": True}

    async def _send(self, message: Message) -> None:
        data = message.get("body", b"")
        if status := message.get("status"):
            headers = message["headers"] + ([] if status == 101 else [(b"connection", b"close")])
            data = b"".join([STATUS_LINE[status], *(b"%s: %s\r\n" % each for each in headers), b"\r\n"])
        if not self.transport.is_closing():
            self.transport.write(data)
            if self._http.flow.write_paused and message.get("more_body"):
                await self._http.flow.drain()
