"""A blocking client for the API's byte streams: WebSockets in which an empty message ends one direction."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from crannog.model.errors import UnreachableError
from crannog.model.home import SocketPath, daemon_socket
from crannog.model.whole_file import write_all
from crannog.sdk.client import Client, default_client
from crannog.sdk.local_daemon import ensure_running
from crannog.sdk.outage import lost
from crannog.sdk.replies import error_in_reply
from crannog.sdk.sync.dial import dial

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

_PIECE = 1 << 18
_OPEN_SECONDS = 120  # The sandbox may have to wake first.


def open_tunnel(client: Client | None, path: str) -> ClientConnection:
    """Connects to a SOCKET route, such as `/v1/sandboxes/NAME/tunnel?port=80`. Raises the API's refusal."""
    from websockets.exceptions import InvalidStatus, WebSocketException
    from websockets.sync.client import connect

    client = client or default_client()
    server = client.server
    place = f"{server.address.host_and_port}{server.address.prefix}" if server else "crannog"
    try:
        # The library is handed an open connection, TLS included, so it uses no proxy and follows no redirect.
        return connect(
            f"ws://{place}{path}",
            sock=_connect(client),
            additional_headers={"authorization": f"Bearer {server.key}"} if server and server.key else {},
            compression=None,
            open_timeout=_OPEN_SECONDS,
            ping_interval=None,  # An answer would wait behind bytes that nobody is reading yet.
            close_timeout=1,
        ).__enter__()
    except InvalidStatus as refusal:
        reply = refusal.response
        headers = {name.lower().encode(): value.encode() for name, value in reply.headers.raw_items()}
        error = error_in_reply(reply.status_code, headers, bytes(reply.body))
        raise lost(client, error) if isinstance(error, OSError) else error from None
    except OSError as error:
        raise lost(client, error) from None
    except WebSocketException as error:
        raise lost(client, ConnectionError(str(error))) from None


def carry_socket(tunnel: ClientConnection, peer: socket.socket) -> None:
    """Until both directions have ended. Closes the tunnel, and raises UnreachableError if it was cut."""
    try:
        _carry(tunnel, lambda: peer.recv(_PIECE), peer.sendall, lambda: peer.shutdown(socket.SHUT_WR))
    finally:
        with contextlib.suppress(OSError):
            peer.shutdown(socket.SHUT_RDWR)  # Frees the thread that reads it.


def carry_descriptors(tunnel: ClientConnection, source: int = 0, target: int = 1) -> None:
    """As `carry_socket`, for two blocking descriptors. They stay the caller's to close."""

    def finish() -> None:
        with contextlib.suppress(OSError):  # A socket may be open under another number too.
            end = socket.socket(fileno=target)
            try:
                end.shutdown(socket.SHUT_WR)
            finally:
                end.detach()
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), target)

    _carry(tunnel, lambda: os.read(source, _PIECE), lambda data: write_all(target, data), finish)


def _connect(client: Client) -> socket.socket:
    if client.server:
        opened = dial(client.server, None).socket
        stream = opened if isinstance(opened, socket.socket) else socket.socket(fileno=opened.detach())
        stream.setblocking(True)
        return stream
    ensure_running(client.home)
    with socket.socket(socket.AF_UNIX) as stream, SocketPath(daemon_socket(client.home)) as path:
        stream.connect(path)
        return stream.dup()


def _carry(
    tunnel: ClientConnection,
    read: Callable[[], bytes],
    write: Callable[[bytes], object],
    finish: Callable[[], None],
) -> None:
    from websockets.exceptions import ConnectionClosed

    sent_all, received_all = threading.Event(), threading.Event()

    def upstream() -> None:
        with contextlib.suppress(OSError, ConnectionClosed):
            while data := read():
                tunnel.send(data)
            tunnel.send(b"")
            sent_all.set()
        if received_all.is_set() or not sent_all.is_set():
            received_all.set()  # This end is what closes it, so it was not cut.
            tunnel.close()

    threading.Thread(target=upstream, daemon=True).start()
    with tunnel, contextlib.suppress(OSError):
        try:
            while data := tunnel.recv(decode=False):
                write(data)
            received_all.set()
            finish()
            if not sent_all.is_set():
                tunnel.recv()  # Nothing more comes: this waits for either end to close.
        except ConnectionClosed as closed:
            if not received_all.is_set():
                reason = closed.rcvd.reason if closed.rcvd else ""
                raise UnreachableError(reason or "The connection to the sandbox was cut.") from None
