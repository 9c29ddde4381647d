"""The bytes of one channel. In each direction, a slow reader holds up the writer."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any

import asyncssh

from crannog.api.ssh_server.visit import Visit

_PIECE = 1 << 18

_MAX_UNSENT = 4 << 20
_LOOK_AGAIN_SECONDS = 0.05


class Flow:
    """The half of asyncssh's session interface that all kinds of channel have."""

    channel: "asyncssh.SSHServerChannel[bytes] | asyncssh.SSHTCPChannel[bytes]"

    def __init__(self, visit: Visit) -> None:
        self.visit = visit
        self._received = bytearray()
        self._has_input_ended = False
        self._readable, self._writable, self.closed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._writable.set()

    def connection_made(self, chan: Any) -> None:
        self.channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        self.eof_received()
        self.closed.set()

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._received += data
        self._readable.set()
        if len(self._received) >= _PIECE:
            self.channel.pause_reading()

    def eof_received(self) -> bool:
        self._has_input_ended = True
        self._readable.set()
        return True  # The other direction stays open.

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    async def read(self) -> AsyncIterator[bytes]:
        while self._received or not self._has_input_ended:
            if not self._received:
                self._readable.clear()
                await self._readable.wait()
                continue
            data, self._received = bytes(self._received), bytearray()
            self.visit.note_input()
            if not self.closed.is_set():
                self.channel.resume_reading()
            yield data

    async def write(self, data: bytes, datatype: int | None = None) -> None:
        """Raises BrokenPipeError once the client has closed the channel."""
        self.visit.note_output()
        self.channel.write(data, datatype)
        await self._writable.wait()
        while self.visit.unsent_bytes() > _MAX_UNSENT:  # A client may offer a window that it does not read.
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)

    async def copy_to(self, stream: socket.socket) -> None:
        with contextlib.suppress(OSError):
            async for data in self.read():
                await asyncio.get_running_loop().sock_sendall(stream, data)
            stream.shutdown(socket.SHUT_WR)

    async def copy_from(self, stream: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := await asyncio.get_running_loop().sock_recv(stream, _PIECE):
                await self.write(data)
                await asyncio.sleep(0)  # Neither of those need have given way to other work.
