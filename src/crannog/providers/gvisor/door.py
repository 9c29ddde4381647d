"""The one socket between the keeper and the guest, which is the container's standard input.

Connections do not flow through it: their descriptors are passed in, and the guest uses them directly.
gVisor can checkpoint this socket, though none of those.
"""

from __future__ import annotations

import _socket
import os
import struct

from crannog.guest.loop import READ, WRITE, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

# Where the sandbox has Crannog's own files. gVisor makes /dev, so this leaves no trace in a layer.
KIT, OUTPUT = "/dev/.crannog/kit", "/dev/.crannog/output"

# A message is one of these bytes and its content. The guest answers with the same byte.
PLAN = b"p"  # With a file that holds it. The answer says that the guest is ready.
CALL = b"c"  # With a connection from the daemon.
DIAL = b"t"  # From the guest: an address and a port. The answers come in order, each with a stream or none.
LOOK_UP = b"d"  # From the guest: who asks, in six bytes, and a DNS query. Then the same with the answer.
QUIET = (
    b"q"  # Before a checkpoint. The content names what this runsc cannot save. The answer lists files in use.
)
REFUSAL = b"r"  # In place of that answer: why not.
RESUME = b"g"  # There was no checkpoint after all.

MAX_MESSAGE = 1 << 17
ENDPOINT = struct.Struct("!4sH")

_MAX_WAITING = 4096


class Door:
    def __init__(
        self,
        loop: Loop,
        socket: _socket.socket,
        handlers: Mapping[bytes, Callable[[bytes, int], None]],
        on_close: Callable[[], None],
    ) -> None:
        """A handler gets the content, and a descriptor that is then its own, or -1."""
        self._loop = loop
        self._socket = socket
        self._handlers = handlers
        self._on_close = on_close
        self._waiting: list[tuple[bytes, int]] = []
        self._buffer = memoryview(bytearray(MAX_MESSAGE))
        socket.setblocking(False)
        loop.watch(socket.fileno(), READ, self._on_ready)

    @property
    def is_crowded(self) -> bool:
        return len(self._waiting) > _MAX_WAITING

    def send(self, message: bytes, descriptor: int = -1) -> None:
        """It closes the descriptor."""
        self._waiting.append((message, descriptor))
        if len(self._waiting) == 1 and not self._flush():
            self._loop.watch(self._socket.fileno(), READ | WRITE, self._on_ready)

    def send_and_wait(self, message: bytes, *kinds: bytes) -> None:
        """Blocks until one of these is next. Others, which have no descriptor by now, are dropped."""
        self._socket.setblocking(True)
        self._waiting.append((message, -1))
        self._flush()
        while self._socket.recv(1, _socket.MSG_PEEK) not in (*kinds, b""):
            self._socket.recv(1)
        self._socket.setblocking(False)

    def _flush(self) -> bool:
        while self._waiting:
            message, descriptor = self._waiting[0]
            rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))]
            try:
                self._socket.sendmsg([message], rights if descriptor >= 0 else [])
            except BlockingIOError:
                return False
            except OSError:
                pass  # The other side has gone, as the next read will show.
            if self._waiting.pop(0)[1] >= 0:
                os.close(descriptor)
        return True

    def _on_ready(self, events: int) -> None:
        if events & WRITE and self._flush():
            self._loop.watch(self._socket.fileno(), READ, self._on_ready)
        try:
            size, ancillary, _, _ = self._socket.recvmsg_into(
                [self._buffer], _socket.CMSG_LEN(4), _socket.MSG_CMSG_CLOEXEC
            )
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size:
            self._loop.forget(self._socket.fileno())
            self._on_close()
            return
        descriptor = struct.unpack("i", ancillary[0][2])[0] if ancillary and ancillary[0][2] else -1
        if handler := self._handlers.get(bytes(self._buffer[:1])):
            handler(bytes(self._buffer[1:size]), descriptor)
        elif descriptor >= 0:
            os.close(descriptor)
