"""A TCP or TLS connection to a server, which behaves as the local daemon's non-blocking socket does.

Whatever breaks it is a ConnectionError, so that the network's own timeouts are not taken for a caller's.
"""

from __future__ import annotations

import _socket
import contextlib
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import ssl

_RECORD = 1 << 14  # The most that TLS carries in one.
# A connection whose other end is gone is noticed in 40 seconds. Not every system has every option.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE": 15,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 5,
    "TCP_USER_TIMEOUT": 40_000,
}


class ServerConnection:
    def __init__(self, family: int) -> None:
        self.socket = _socket.socket(family, _socket.SOCK_STREAM)
        self.socket.setblocking(False)
        self.socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            with contextlib.suppress(AttributeError, OSError):
                self.socket.setsockopt(_socket.IPPROTO_TCP, getattr(_socket, name), value)
        self._not_yet: tuple[type[OSError], ...] = (BlockingIOError,)
        self._is_tls = False
        self._used_at = 0.0

    def start_tls(self, context: ssl.SSLContext, host: str) -> ssl.SSLSocket:
        import socket
        import ssl

        plain = socket.socket(fileno=self.socket.detach())
        plain.setblocking(False)
        self.socket = secured = context.wrap_socket(
            plain, server_hostname=host, do_handshake_on_connect=False
        )
        self._not_yet, self._is_tls = (ssl.SSLWantReadError, ssl.SSLWantWriteError), True
        return secured

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def sendmsg(self, parts: list[memoryview]) -> int:
        """Small parts go as one packet. After BlockingIOError, TLS needs the same parts again."""
        try:
            return self.socket.send(b"".join(parts) if sum(map(len, parts)) <= _RECORD else parts[0])
        except OSError as error:
            raise self._translated(error) from None

    def recv(self, limit: int) -> bytes:
        self._used_at = time.time()  # Unlike the monotonic clock, this one goes on while a laptop sleeps.
        pieces: list[bytes] = []
        try:
            if not self._is_tls:
                return self.socket.recv(limit)
            # Whole records only, so that none is left where `poll` cannot see it.
            while piece := self.socket.recv(_RECORD):
                pieces.append(piece)
                if len(pieces) * _RECORD >= limit:
                    return b"".join(pieces)
        except OSError as error:
            if not pieces:
                raise self._translated(error) from None
            if isinstance(error, self._not_yet):
                return b"".join(pieces)
        with contextlib.suppress(OSError):  # TLS has ended before TCP, and `poll` must see that too.
            _socket.socket.shutdown(self.socket, _socket.SHUT_RD)
        return b"".join(pieces)

    def is_fresh(self, seconds: float) -> bool:
        """Whether this idle connection was used that lately, and has not been closed since."""
        used_at = self._used_at
        try:
            self.recv(_RECORD)
        except OSError as error:
            return isinstance(error, BlockingIOError) and 0 <= time.time() - used_at < seconds
        return False

    def _translated(self, error: OSError) -> OSError:
        return BlockingIOError() if isinstance(error, self._not_yet) else broken(error)


def broken(error: OSError) -> ConnectionError:
    return ConnectionError(error.errno, error.strerror or str(error) or "no answer in time")
