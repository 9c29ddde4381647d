"""Joins a connection from the daemon to a TCP port on the sandbox's loopback, or in its network."""

from __future__ import annotations

import _socket
import contextlib
import os
import struct

from crannog.guest.connection import Connection
from crannog.guest.loop import READ, WRITE, Loop
from crannog.model import wire
from crannog.model.errors import NotFoundError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_LOOPBACKS = ((_socket.AF_INET, b"127.0.0.1"), (_socket.AF_INET6, b"::1"))
_PIECE = 1 << 16


def open_tunnel(connection: Connection, request: wire.Json) -> None:
    """After the END frame, the connection carries the port's own bytes."""
    _connect(connection, _LOOPBACKS, request["port"])


def dial(connection: Connection, request: wire.Json) -> None:
    """The same for any IPv4 address, so the gateway takes it as it would a workload's connection."""
    _connect(connection, ((_socket.AF_INET, request["address"].encode()),), request["port"])


def _connect(connection: Connection, places: tuple[tuple[int, bytes], ...], port: int) -> None:
    if not places:
        return connection.fail(NotFoundError(f"Nothing listens on port {port} in the sandbox."))
    family, address = places[0]
    try:
        server = _socket.socket(family, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
    except OSError:
        return _connect(connection, places[1:], port)

    def on_answer(_events: int) -> None:
        connection.loop.forget(server.fileno())
        try:
            server.getpeername()
            return join(connection, server)
        except OSError:
            server.close()
            return _connect(connection, places[1:], port)

    server.connect_ex((address, port))
    return connection.loop.watch(server.fileno(), WRITE, on_answer)


def join(connection: Connection, peer: _socket.socket) -> None:
    peer.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    os.write(connection.descriptor, wire.message(wire.END, {}))
    Tunnel(connection.loop, connection.detach(), peer)


def reset(stream: _socket.socket) -> None:
    """Closes it so that the peer sees a failure, and not an end."""
    with contextlib.suppress(OSError):
        stream.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.close()


class Tunnel:
    """Carries bytes between two non-blocking sockets, and closes them when both have finished."""

    def __init__(
        self,
        loop: Loop,
        client: _socket.socket,
        server: _socket.socket,
        on_close: Callable[[Tunnel], None] | None = None,
    ) -> None:
        self._loop = loop
        self._on_close = on_close
        self._ends = (client, server)
        # What was read from each end and waits for the other; None once that end has finished.
        self._pending: list[bytes | None] = [b"", b""]
        self.advance()

    def advance(self, _events: int = 0) -> None:
        try:
            for side in (0, 1):
                with contextlib.suppress(BlockingIOError):
                    self._carry(side)
        except OSError:
            self._pending = [None, None]
        for side, end in enumerate(self._ends):
            events = (READ if self._pending[side] == b"" else 0) | (WRITE if self._pending[1 - side] else 0)
            if events:
                self._loop.watch(end.fileno(), events, self.advance)
            else:
                self._loop.forget(end.fileno())
        if not self.is_open:
            for end in self._ends:
                end.close()
            if self._on_close:
                self._on_close(self)

    @property
    def is_open(self) -> bool:
        return self._pending != [None, None]

    def reset(self) -> None:
        for end in self._ends:
            self._loop.forget(end.fileno())
            reset(end)

    def _carry(self, side: int) -> None:
        source, target = self._ends[side], self._ends[1 - side]
        if self._pending[side] == b"":
            self._pending[side] = source.recv(_PIECE) or None
            if self._pending[side] is None:
                target.shutdown(_socket.SHUT_WR)
        if data := self._pending[side]:
            try:
                self._pending[side] = data[target.send(data) :]
            except (BrokenPipeError, ConnectionResetError):  # It may have answered before it stopped reading.
                self._pending[side] = None
