"""uvicorn's HTTP, with bounds on what a client that has not yet shown a key can make it hold.

It also gives previews what ASGI lacks: a way to cut a connection, and the bare bytes of a WebSocket.
"""

import asyncio
import functools
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from crannog.api.previews.front import Peer, host_of
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.daemon.strangers import STRANGERS
from crannog.daemon.upgraded import Upgraded

MAX_HEAD_BYTES = 64 * 1024
HEAD_SECONDS = 30

_MAX_PIPELINED = 16
_FAREWELL_SECONDS = 1
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class BoundedHttp(HttpToolsProtocol):
    _is_known = False
    _held_bytes = 0
    _is_in_body = False
    _head_deadline: asyncio.TimerHandle | None = None

    def __init__(self, previews: PreviewDomain | None, **options: Any) -> None:
        super().__init__(**options)
        self._previews = previews
        self._lost: asyncio.Future[None] = self.loop.create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_waiting()
        STRANGERS.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        STRANGERS.discard(self)
        self._stop_waiting()
        self._lost.set_result(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        """What comes between two pieces of progress is a head or trailers, and the parser keeps it."""
        self._held_bytes += len(data)
        super().data_received(data)
        if self._held_bytes > MAX_HEAD_BYTES:
            self.transport.write(b"" if self._is_in_body else _TOO_LARGE)
            self.transport.close()
        elif self._held_bytes and not self._is_in_body:
            self._start_waiting()

    def evict(self) -> None:
        # A public preview's answer counts among its sandbox's connections for as long as it runs.
        is_relayed = self.cycle and "is_relayed" in self.cycle.scope and not self.cycle.response_complete
        if not (self._has_shown_credential() or is_relayed):
            self.transport.abort()

    def on_message_begin(self) -> None:
        if self._has_shown_credential():
            STRANGERS.discard(self)
        else:
            STRANGERS.add(self)
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if self._is_in_body and not self.pipeline:  # It was refused, and need not be heard out.
            self._start_waiting()
        if not (self._has_shown_credential() or self._lost.done()):
            STRANGERS.add(self)
        super().on_response_complete()

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MAX_PIPELINED:  # uvicorn would queue them all. Raising stops the parser.
            self.transport.abort()
            raise ConnectionAbortedError
        self._held_bytes, self._is_in_body = 0, True
        self._stop_waiting()
        super().on_headers_complete()
        cast(dict[str, Any], self.scope)["peer"] = Peer(self._lost, functools.partial(self._cut, self.cycle))

    def on_message_complete(self) -> None:
        self._held_bytes, self._is_in_body = 0, False
        if not (self.cycle and self.cycle.response_complete) or self.parser.should_upgrade():
            self._stop_waiting()
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def handle_websocket_upgrade(self) -> None:
        STRANGERS.discard(self)  # It is refused at once, or counts among a sandbox's connections.
        if not self._previews or self._previews.label_in(host_of(self.headers)) is None:
            super().handle_websocket_upgrade()
        elif self.cycle and not self.cycle.response_complete:  # The two answers would be mixed.
            self.transport.abort()
        else:
            Upgraded(self).begin()

    def shutdown(self) -> None:
        super().shutdown()
        if self.transport.is_closing():  # TLS waits for a farewell that an idle client never sends.
            self.loop.call_later(_FAREWELL_SECONDS, self.transport.abort)

    def _has_shown_credential(self) -> bool:
        """Whoever authenticates a request marks its scope."""
        self._is_known |= "is_known" in (self.scope or ())
        return self._is_known

    def _cut(self, cycle: RequestResponseCycle) -> None:
        cycle.disconnected = True  # Or uvicorn logs the unfinished response as the server's fault.
        if not self._lost.done():
            self.transport.abort()

    def _start_waiting(self) -> None:
        self._head_deadline = self._head_deadline or self.loop.call_later(HEAD_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._head_deadline:
            self._head_deadline.cancel()
            self._head_deadline = None
