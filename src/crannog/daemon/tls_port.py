"""A port with TLS. The event loop's own would hide a connection until its handshake is done."""

import asyncio
import contextlib
import functools
import socket
import ssl
from collections.abc import Callable
from typing import NamedTuple

from crannog.daemon.protocol import HEAD_SECONDS
from crannog.daemon.strangers import STRANGERS
from crannog.model.tasks import SharedTasks, cancel_all

_RETRY_SECONDS = 0.01


class _Handshake(NamedTuple):
    connection: socket.socket

    def evict(self) -> None:
        with contextlib.suppress(OSError):  # Its transport sees the end, and closes it.
            self.connection.shutdown(socket.SHUT_RDWR)


async def serve_tls(
    listener: socket.socket, context: ssl.SSLContext, protocol: Callable[[], asyncio.Protocol]
) -> None:
    """Until it is cancelled."""
    loop = asyncio.get_running_loop()

    async def greet(handshake: _Handshake) -> None:
        STRANGERS.add(handshake)
        with contextlib.suppress(OSError):
            await loop.connect_accepted_socket(
                protocol, handshake.connection, ssl=context, ssl_handshake_timeout=HEAD_SECONDS
            )
        STRANGERS.discard(handshake)

    listener.setblocking(False)
    greetings: SharedTasks[_Handshake, None] = SharedTasks()
    try:
        while True:
            try:
                handshake = _Handshake((await loop.sock_accept(listener))[0])
            except OSError:  # The client has gone already, or no descriptor is free.
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                greetings.join(handshake, functools.partial(greet, handshake))
    finally:
        listener.close()
        await cancel_all(greetings.values())
