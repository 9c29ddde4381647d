"""Passing bytes between a sandbox and a server, unchanged."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

from crannog.gateway.streams import readable, reset_on_close, writable
from crannog.model.tasks import cancel_all

# One buffer serves every connection: nothing stays in it across an `await`.
_BUFFER = memoryview(bytearray(256 * 1024))
_HALF_OPEN_CHECK_SECONDS = 15


async def relay(
    client: socket.socket, server: socket.socket, vetted_greeting: Callable[[], Awaitable[bytes]]
) -> None:
    """Returns once both directions have ended. The caller closes the sockets.

    The server is heard at once, since it may speak first. Nothing reaches it until `vetted_greeting`
    has returned the client's first bytes.
    """

    async def upload() -> bool:
        await asyncio.get_running_loop().sock_sendall(server, await vetted_greeting())
        return await _pump(client, server)

    directions = (asyncio.create_task(upload()), asyncio.create_task(_pump(server, client)))
    clean = False
    try:
        clean = await _until_both_end(directions, (client, server))
    finally:
        if not clean:
            reset_on_close(client)
            reset_on_close(server)
            # They must let go of the descriptors before those are closed and reused.
            await cancel_all(directions)


async def _until_both_end(
    directions: tuple[asyncio.Task[bool], ...], ends: tuple[socket.socket, ...]
) -> bool:
    done, pending = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
    # After a failed write the other direction still has the peer's last words to deliver.
    delivered = all(direction.result() for direction in done)
    while pending:
        done, pending = await asyncio.wait(pending, timeout=_HALF_OPEN_CHECK_SECONDS)
        # Nothing reads a socket past its end of file, so only asking reveals that its peer has gone.
        if pending and (not delivered or any(map(_has_failed, ends))):
            return False
    return delivered and all(direction.result() for direction in done)


def _has_failed(stream: socket.socket) -> bool:
    return stream.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) != 0


async def _pump(source: socket.socket, sink: socket.socket) -> bool:
    """True at the source's end, False if the sink has gone. A failed source raises.

    Bytes are peeked, and consumed only once sent. A slow sink thus leaves them with the kernel,
    and a connection needs no buffer or pipe of its own.
    """
    while True:
        await readable(source)
        try:
            size = source.recv_into(_BUFFER, 0, socket.MSG_PEEK)
        except BlockingIOError:
            continue
        try:
            if not size:
                sink.shutdown(socket.SHUT_WR)
                return True
            sent = sink.send(_BUFFER[:size])
        except BlockingIOError:
            sent = 0
        except OSError:
            return False
        if sent:
            source.recv_into(_BUFFER, sent, socket.MSG_TRUNC)
        if sent < size:
            await writable(sink)
