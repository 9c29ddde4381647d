"""uvicorn's HTTP, with bounds on what a client that has not yet shown a key can make it hold."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 30

_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class BoundedHttp(HttpToolsProtocol):
    _head_bytes: int | None = 0  # None while a body is being read.
    _head_deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._head_deadline = self.loop.call_later(HEAD_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        is_all_head, earlier = self._head_bytes is not None, self.cycle
        super().data_received(data)
        if is_all_head and self._head_bytes is not None and self.cycle is earlier:
            self._head_bytes += len(data)
            self._head_deadline = self._head_deadline or self.loop.call_later(
                HEAD_SECONDS, self.transport.close
            )
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.write(_TOO_LARGE)
                self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = None if self.parser.should_upgrade() else 0
        super().on_message_complete()

    def _stop_waiting(self) -> None:
        if self._head_deadline:
            self._head_deadline.cancel()
            self._head_deadline = None
