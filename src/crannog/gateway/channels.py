"""A socket's bytes, plain or through TLS. One task may receive while another sends."""

import asyncio
import contextlib
import socket
import ssl

from crannog.gateway.streams import receive
from crannog.guest.linux import memfd_create

_CHUNK = 256 * 1024
_RECORD = 16 * 1024


def load_identity(context: ssl.SSLContext, pem: bytes) -> None:
    with open(memfd_create(), "wb", buffering=0) as file:  # `ssl` takes a key only from a file.
        file.write(pem)
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


class Channel:
    """`unread` was taken from the socket already."""

    def __init__(self, stream: socket.socket, unread: bytes = b"") -> None:
        self._stream = stream
        self._unread = unread

    async def receive(self) -> bytes:
        """Empty at the end."""
        unread, self._unread = self._unread, b""
        return unread or await receive(self._stream, _CHUNK)

    async def send(self, data: bytes) -> None:
        if data:
            await asyncio.get_running_loop().sock_sendall(self._stream, data)

    async def end(self) -> None:
        """Says that nothing more will be sent."""
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_WR)


class TlsChannel(Channel):
    """A client if it is given the server's name."""

    def __init__(
        self, stream: socket.socket, context: ssl.SSLContext, unread: bytes = b"", name: str | None = None
    ) -> None:
        super().__init__(stream, unread)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, name is None, name)
        self._has_ended = False

    async def shake_hands(self) -> None:
        while True:
            try:
                return self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._flush()
            if not await self._fill():
                raise ConnectionResetError("the connection closed during the TLS handshake")

    async def receive(self) -> bytes:
        while True:
            pieces = []
            try:
                while not self._has_ended and (piece := self._tls.read(_RECORD)):
                    pieces.append(piece)
                self._has_ended = True
            except ssl.SSLZeroReturnError:
                self._has_ended = True
            except ssl.SSLWantReadError:
                pass
            # Many peers close without TLS's own goodbye. HTTP's framing tells whether anything was cut.
            if pieces or self._has_ended or not await self._fill():
                return b"".join(pieces)

    async def send(self, data: bytes) -> None:
        if data:
            self._tls.write(data)
            await self._flush()

    async def end(self) -> None:
        unread = self._incoming.read()  # OpenSSL would take data that it finds now for an error.
        with contextlib.suppress(OSError):
            self._tls.unwrap()
        self._incoming.write(unread)
        with contextlib.suppress(OSError):
            await self._flush()
        await super().end()

    async def _fill(self) -> bool:
        return bool(self._incoming.write(await super().receive()))

    async def _flush(self) -> None:
        await super().send(self._outgoing.read())
