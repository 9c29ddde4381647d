"""Ports on the sandbox's loopback whose connections the daemon takes, for `ssh -R`."""

from __future__ import annotations

import _socket
import contextlib
import os

from crannog.guest.connection import Connection
from crannog.guest.loop import READ
from crannog.guest.tunnel import join
from crannog.model import wire
from crannog.model.errors import ConflictError, NotFoundError

_BACKLOG = 128


class _Listener:
    def __init__(self, socket: _socket.socket) -> None:
        self.socket = socket
        self.taker: Connection | None = None


class Listeners:
    def __init__(self) -> None:
        self._by_port: dict[int, _Listener] = {}

    def listen(self, connection: Connection, request: wire.Json) -> None:
        """Says the port in an EVENT, and listens for as long as the connection lasts."""
        socket = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        try:
            socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
            socket.bind((b"127.0.0.1", request["port"]))
            socket.listen(_BACKLOG)
            port = socket.getsockname()[1]
            os.write(connection.descriptor, wire.message(wire.EVENT, {"port": port}))
        except OSError as error:
            socket.close()
            raise ConflictError(f"Port {request['port']} cannot be used: {error.strerror}.") from None
        self._by_port[port] = _Listener(socket)
        connection.on_close = lambda: self._close(port)
        connection.close_on_hang_up()

    def accept(self, connection: Connection, request: wire.Json) -> None:
        """Waits for one client. After the END frame, the connection carries that client's bytes."""
        listener = self._by_port.get(request["port"])
        if not listener or listener.taker:
            raise NotFoundError(f"Port {request['port']} is not forwarded.")
        socket = listener.socket

        def stop_waiting() -> None:
            connection.loop.forget(socket.fileno())
            listener.taker = connection.on_close = None

        def on_client(_events: int) -> None:
            stop_waiting()
            connection.loop.forget(connection.descriptor)
            with contextlib.suppress(OSError):
                descriptor, _ = socket._accept()  # type: ignore[attr-defined]
                client = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, descriptor)
                client.setblocking(False)
                join(connection, client)
            connection.close()  # Unless the tunnel has taken it over.

        listener.taker, connection.on_close = connection, stop_waiting
        connection.close_on_hang_up()
        connection.loop.watch(socket.fileno(), READ, on_client)

    def _close(self, port: int) -> None:
        listener = self._by_port.pop(port)
        if listener.taker:
            listener.taker.close()
        listener.socket.close()
