"""Ports on this machine's loopback that lead into a server's sandboxes, for as long as this process lives."""

import contextlib
import logging
import os
import socket
import threading

from crannog.model.errors import ConflictError, CrannogError
from crannog.model.ports import Port
from crannog.sdk.client import Client
from crannog.sdk.paths import sandbox_path, with_query
from crannog.sdk.tunnel import carry_socket, open_tunnel

_LOOPBACK = "127.0.0.1"

logger = logging.getLogger("crannog")


class _Forward:
    def __init__(self, client: Client, sandbox_id: str, port: int, host_port: int) -> None:
        try:
            self._listener = socket.create_server((_LOOPBACK, host_port), backlog=socket.SOMAXCONN)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise ConflictError(
                f"Port {host_port} of this machine cannot be used: {cause}.", "Choose another."
            ) from None
        self._address = self._listener.getsockname()
        self.port = Port(port, self._address[1], f"http://{_LOOPBACK}:{self._address[1]}")
        self.client = client
        self._path = with_query(f"{sandbox_path(sandbox_id)}/tunnel", port=port)
        self._peers: set[socket.socket] = set()
        self._closed = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def close(self) -> None:
        self._closed.set()
        # A connection is the one way to end a blocked `accept` that works on every system.
        with contextlib.suppress(OSError), socket.create_connection(self._address):
            self._accepting.join()
        for peer in list(self._peers):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener:
            while not self._closed.is_set():
                try:
                    peer, _ = self._listener.accept()
                except OSError:  # Such as for want of descriptors.
                    self._closed.wait(0.1)
                    continue
                if self._closed.is_set():
                    peer.close()
                else:
                    self._peers.add(peer)
                    threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer: socket.socket) -> None:
        try:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            carry_socket(open_tunnel(self.client, self._path), peer)
        except (CrannogError, OSError) as error:
            logger.warning("port %d: %s", self.port.port, error)
        finally:
            self._peers.discard(peer)
            peer.close()


# By process as well, since a forked child has none of its parent's threads.
_forwards: dict[tuple[int, str | None, str, int], list[_Forward]] = {}
_lock = threading.Lock()


def forward(client: Client, sandbox_id: str, port: int, host_port: int | None) -> Port:
    with _lock:
        known = _forwards.setdefault((os.getpid(), client.url, sandbox_id, port), [])
        for each in known:
            if host_port in (None, each.port.host_port) and each.client.api_key == client.api_key:
                return each.port
        known.append(_Forward(client, sandbox_id, port, host_port or 0))
        return known[-1].port


def close_forwards(client: Client, sandbox_id: str, port: int) -> bool:
    """Whether there were any."""
    with _lock:
        closing = _forwards.pop((os.getpid(), client.url, sandbox_id, port), [])
    for each in closing:
        each.close()
    return bool(closing)
