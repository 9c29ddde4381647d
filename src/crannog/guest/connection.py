"""One connection from the daemon, which carries one operation."""

from __future__ import annotations

import _socket
import os

from crannog.guest.loop import HANG_UP, READ, WRITE, Loop
from crannog.model import wire
from crannog.model.errors import CrannogError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Connection:
    def __init__(self, loop: Loop, descriptor: int) -> None:
        self.loop = loop
        self.descriptor = descriptor
        self.on_close: Callable[[], None] | None = None
        self._received = b""

    def read_request(self, handle: Callable[[Connection, wire.Json], None]) -> None:
        """Reads no further than the request, because what follows may be for a child to read."""
        while missing := self._missing():
            try:
                piece = os.read(self.descriptor, min(missing, wire.CHUNK))
            except BlockingIOError:
                return self.loop.watch(self.descriptor, READ, lambda _: self.read_request(handle))
            except OSError:
                piece = b""
            if not piece:
                return self.close()
            self._received += piece
        self.loop.forget(self.descriptor)
        request, self._received = wire.parse(self._received[wire.HEADER.size :]), b""
        return handle(self, request)

    def close_on_hang_up(self) -> None:
        self.loop.watch(self.descriptor, HANG_UP, lambda _: self.close())

    def finish(self, result: object) -> None:
        self.send_last(wire.message(wire.END, result))

    def fail(self, error: CrannogError) -> None:
        self.send_last(wire.error_message(error))

    def send_last(self, data: bytes) -> None:
        if self.descriptor < 0:
            return
        try:
            rest = data[os.write(self.descriptor, data) :]
        except BlockingIOError:
            rest = data
        except OSError:
            rest = b""
        if rest:
            self.loop.watch(self.descriptor, WRITE, lambda _: self.send_last(rest))
        else:
            self.close()

    def detach(self) -> _socket.socket:
        """The caller takes the stream over."""
        descriptor, self.descriptor = self.descriptor, -1
        return _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK, 0, descriptor)

    def close(self) -> None:
        if self.descriptor < 0:
            return
        self.loop.forget(self.descriptor)
        os.close(self.descriptor)
        self.descriptor = -1
        on_close, self.on_close = self.on_close, None
        if on_close:
            on_close()

    def _missing(self) -> int:
        size = wire.HEADER.size
        if len(self._received) >= size:
            size += wire.HEADER.unpack_from(self._received)[1]
        return size - len(self._received)
