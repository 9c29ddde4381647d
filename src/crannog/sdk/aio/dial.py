"""Opens a connection to a server. Raises ConnectionError where trying again may help."""

from __future__ import annotations

import _socket
import os
import time

from crannog.model.errors import UnreachableError
from crannog.sdk.aio import runtime
from crannog.sdk.connection import ServerConnection, broken
from crannog.sdk.proxy import Proxy, proxy_for
from crannog.sdk.server import Address, Server, is_loopback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_CONNECT_SECONDS = 5
_HANDSHAKE_SECONDS = 10
_MAX_HEAD = 1 << 14


async def dial(server: Server, deadline: float | None) -> ServerConnection:
    failure: OSError = ConnectionError("its name has no loopback address")
    address, proxy = server.address, proxy_for(server.address)
    for family, *_, place in await _look_up(proxy or address):
        if not (address.is_tls or is_loopback(str(place[0]))):
            continue
        try:
            return await _open(server, proxy, family, place, deadline)
        except OSError as error:
            failure = error
    raise broken(ConnectionError(f"{proxy}: {failure.strerror or failure}") if proxy else failure)


async def _look_up(address: Address | Proxy) -> Sequence[tuple[Any, ...]]:
    question = (address.host.encode(), address.port, 0, _socket.SOCK_STREAM)
    try:
        return _socket.getaddrinfo(*question, 0, _socket.AI_NUMERICHOST)
    except OSError:
        pass
    try:
        return await runtime.in_thread(_socket.getaddrinfo, *question)
    except OSError as error:
        raise broken(error) from None


async def _open(
    server: Server, proxy: Proxy | None, family: int, place: Any, deadline: float | None
) -> ServerConnection:
    connection = ServerConnection(family)
    try:
        server.on_connection(connection)
        try:
            connection.socket.connect(place)
        except BlockingIOError:
            timeout = _within(_CONNECT_SECONDS, deadline)
            await runtime.wait(connection.fileno(), read=False, write=True, timeout=timeout)
        if number := connection.socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR):
            raise OSError(number, os.strerror(number))
        if proxy:
            await _open_tunnel(proxy, connection, deadline)
        if server.address.is_tls:
            await _shake_hands(server, connection, deadline)
    except BaseException:
        connection.close()
        raise
    return connection


async def _open_tunnel(proxy: Proxy, connection: ServerConnection, deadline: float | None) -> None:
    """Nothing follows the reply's head, since in TLS the client speaks first."""
    connection.socket.sendall(proxy.request)
    head = b""
    while not head.endswith((b"\r\n\r\n", b"\n\n")) and len(head) < _MAX_HEAD:
        await runtime.wait(connection.fileno(), read=True, timeout=_within(_HANDSHAKE_SECONDS, deadline))
        if not (piece := connection.socket.recv(_MAX_HEAD)):
            break
        if (status := (head := head + piece)[9:12]).isdigit() and int(status) >= 300:
            raise ConnectionError(f"it answered {int(status)}")
    if not head.startswith(b"HTTP/1."):
        raise ConnectionError("it does not answer in HTTP")


async def _shake_hands(server: Server, connection: ServerConnection, deadline: float | None) -> None:
    import ssl

    secured, url = connection.start_tls(server.tls_context(), server.address.host), server.address.url
    while True:
        try:
            return secured.do_handshake()
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
            read = isinstance(error, ssl.SSLWantReadError)
        except ssl.SSLError as error:
            if server.has_answered:  # A hotel's network may stand in for the server for a while.
                raise
            if isinstance(error, ssl.SSLCertVerificationError):
                raise UnreachableError(
                    f"The certificate of {url} is not trusted: {error.verify_message.rstrip('.')}.",
                    "For a private authority, use `crannog login --ca FILE` or SSL_CERT_FILE.",
                ) from None
            raise ConnectionError(f"it does not answer in TLS ({error.reason or error.strerror})") from None
        timeout = _within(_HANDSHAKE_SECONDS, deadline)
        await runtime.wait(connection.fileno(), read=read, write=not read, timeout=timeout)


def _within(seconds: float, deadline: float | None) -> float:
    return seconds if deadline is None else min(seconds, deadline - time.monotonic())
