"""Takes a sandbox's traffic from the two sockets that its network namespace redirects everything to.

The guest made these sockets and may have kept them, so it can change their flags and state at any time.
"""

import asyncio
import contextlib
import ctypes
import errno
import logging
import os
import signal
import socket
from collections.abc import Callable

from crannog.gateway.answers import MAX_QUERY_BYTES
from crannog.gateway.egress import Egress
from crannog.gateway.limits import CONNECTIONS_PER_SECOND, Pace
from crannog.gateway.streams import destination

_ACCEPT_SECONDS = 0.02
_MIN_PAUSE_SECONDS = 0.01
# The call blocked, or the socket no longer listens: only tampering does either.
_TAMPERED = (errno.EINTR, errno.EINVAL)

_libc = ctypes.CDLL(None, use_errno=True)
log = logging.getLogger(__name__)


def allow_interrupted_accepts() -> None:
    """Call once, on the thread that runs the loop."""
    signal.signal(signal.SIGALRM, lambda *_: None)


class Intake:
    """Handles one event of each socket in each turn of the loop, so sandboxes take turns."""

    def __init__(self, sandbox_id: str, egress: Egress, tcp_fd: int, dns_fd: int) -> None:
        self.egress = egress
        self._sandbox_id = sandbox_id
        self._listener = socket.socket(fileno=tcp_fd)
        self._dns = socket.socket(fileno=dns_fd)
        self._connections = _PacedReader(self._listener, Pace(CONNECTIONS_PER_SECOND), self._take_connection)
        self._queries = _PacedReader(self._dns, egress.query_pace, self._take_query)

    async def close(self) -> None:
        self._connections.close()
        self._queries.close()
        await self.egress.close()

    def _take_connection(self) -> None:
        try:
            stream = _accept(self._listener)
        except OSError as error:
            if error.errno in _TAMPERED:
                log.warning("Sandbox %s tampered with its listener, and is cut off", self._sandbox_id)
                self._connections.close()
            return
        self.egress.open(*destination(stream), stream)

    def _take_query(self) -> None:
        with contextlib.suppress(OSError):
            query, sender = self._dns.recvfrom(MAX_QUERY_BYTES, socket.MSG_DONTWAIT)
            if reply := self.egress.answer_query(query):
                self._dns.sendto(reply, socket.MSG_DONTWAIT, sender)


class _PacedReader:
    """Calls back when a socket is readable. Past its pace, the socket's own queue takes the pressure."""

    __slots__ = ("_handle", "_pace", "_pause", "_socket")

    def __init__(self, source: socket.socket, pace: Pace, handle: Callable[[], None]) -> None:
        source.setblocking(False)
        self._socket = source
        self._pace = pace
        self._handle = handle
        self._pause: asyncio.TimerHandle | None = None
        self._resume()

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        if self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()

    def _resume(self) -> None:
        asyncio.get_running_loop().add_reader(self._socket.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        if delay := self._pace.spend():
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._socket.fileno())
            self._pause = loop.call_later(max(delay, _MIN_PAUSE_SECONDS), self._resume)
        self._handle()


def _accept(listener: socket.socket) -> socket.socket:
    """`accept` has no MSG_DONTWAIT, and O_NONBLOCK is shared with the guest, so a timer bounds the call.

    It goes through libc because Python would retry after the signal.
    """
    signal.setitimer(signal.ITIMER_REAL, _ACCEPT_SECONDS, _ACCEPT_SECONDS)
    fd = _libc.accept4(listener.fileno(), None, None, socket.SOCK_CLOEXEC)
    signal.setitimer(signal.ITIMER_REAL, 0)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, fd)
