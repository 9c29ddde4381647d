"""One HTTP/1.1 exchange on a non-blocking socket, parsed by llhttp."""

from __future__ import annotations

import time

from httptools.parser.errors import HttpParserError
from httptools.parser.parser import HttpResponseParser

from crannog.model import wire
from crannog.sdk.aio import runtime
from crannog.sdk.client import Client
from crannog.sdk.replies import error_in_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from crannog.sdk.client import Connection

    Body = bytes | memoryview | AsyncIterator[bytes]

_RECEIVE = 1 << 20

# Until glibc has seen a block this large freed, it maps each smaller one anew, and every page of it faults.
bytes(4 * _RECEIVE)


class AsyncResponse:
    """It raises ConnectionError if the connection breaks, and TimeoutError once `deadline` has passed."""

    def __init__(self, client: Client, connection: Connection, deadline: float | None) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.sent = False  # Whether the server may have seen the request.
        self._client = client
        self._connection: Connection | None = connection
        self.deadline = deadline
        self._pieces: list[bytes] = []
        self._parser = HttpResponseParser(self)
        self._has_head = False
        self._complete = False
        self._reusable = True

    @property
    def restarted(self) -> bool:
        return b"crannog-restarted" in self.headers

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self.headers[name] = self.headers[name] + b", " + value if name in self.headers else value

    def on_headers_complete(self) -> None:
        self._has_head = True
        self.status = self._parser.get_status_code()
        self._reusable &= self._parser.should_keep_alive()

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        self._complete = True

    async def exchange(self, head: bytes, body: Body) -> None:
        """`head` lacks its last header and the empty line. Returns when the reply's head has come."""
        if isinstance(body, bytes | memoryview):
            head += b"content-length: %d\r\n\r\n" % len(body)
            await self._send(head, body)
        elif await self._send(head + b"transfer-encoding: chunked\r\n\r\n"):
            async for chunk in body:
                if chunk and not await self._send(b"%x\r\n" % len(chunk), chunk, b"\r\n"):
                    break
            else:
                await self._send(b"0\r\n\r\n")
        while not self._has_head:
            await self._receive()

    async def next_pieces(self) -> list[bytes]:
        """What has come of the body; nothing once it has ended."""
        while not self._pieces and not self._complete:
            await self._receive()
        pieces, self._pieces = self._pieces, []
        return pieces

    async def read(self) -> bytes:
        while not self._complete:
            await self._receive()
        return b"".join(self._pieces)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection and self._complete and self._reusable:
            self._client.keep_connection(connection)
        elif connection:
            connection.close()
        self._parser = None  # type: ignore[assignment]  # It refers back to this object.

    async def _send(self, *parts: bytes | memoryview) -> bool:
        """False if the server has answered already, as it does to refuse a long upload."""
        connection = self._open_connection()
        rest = [memoryview(part) for part in parts if part]
        while rest:
            try:
                count = connection.sendmsg(rest)
            except BlockingIOError:
                if await self._wait(write=True) and self._is_answered_early():
                    return False
                continue
            except ConnectionError:
                if self.sent and self._is_answered_early():  # It said why before it hung up.
                    return False
                raise
            self.sent = True
            while rest and count >= len(rest[0]):
                count -= len(rest.pop(0))
            if rest:
                rest[0] = rest[0][count:]
        return True

    def _is_answered_early(self) -> bool:
        """TLS has messages of its own, so a connection that can be read need not hold an answer."""
        reusable, self._reusable = self._reusable, False
        self._take_what_came()
        self._reusable = reusable and not self._has_head
        return self._has_head

    async def _receive(self) -> None:
        await self._wait()
        self._take_what_came()

    def _take_what_came(self) -> None:
        try:
            data = self._open_connection().recv(_RECEIVE)
            if not data:
                raise ConnectionResetError("the other side closed it")
            self._parser.feed_data(data)
        except BlockingIOError:
            pass
        except HttpParserError as error:
            raise ConnectionAbortedError(f"the reply is not HTTP: {error}") from None
        if self._complete:
            self.close()

    async def _wait(self, write: bool = False) -> bool:
        timeout = None if self.deadline is None else self.deadline - time.monotonic()
        return await runtime.wait(self._open_connection().fileno(), read=True, write=write, timeout=timeout)

    def _open_connection(self) -> Connection:
        if not self._connection:
            raise ValueError("The stream is closed.")
        return self._connection


async def read_frames(response: AsyncResponse) -> AsyncIterator[wire.Frame]:
    """An error frame is raised."""
    decoder = wire.Decoder()
    try:
        while pieces := await response.next_pieces():
            for piece in pieces:
                for frame in decoder.feed(piece):
                    if frame[0] == wire.ERROR:
                        raise error_in_frame(frame[1])
                    yield frame
    finally:
        response.close()
