"""A byte stream over a WebSocket: binary messages, where an empty one ends that direction."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from starlette.websockets import WebSocket

from crannog.model.tasks import cancel_all

_PIECE = 1 << 18


async def bridge(
    websocket: WebSocket,
    stream: socket.socket,
    note_inward: Callable[[], None] = lambda: None,
    note_outward: Callable[[], None] = lambda: None,
) -> None:
    """Accepts the WebSocket, and returns when the client closes it or the non-blocking stream breaks."""
    loop = asyncio.get_running_loop()

    async def downstream() -> None:
        with contextlib.suppress(OSError):
            while data := await loop.sock_recv(stream, _PIECE):
                note_outward()
                await websocket.send_bytes(data)
        await websocket.send_bytes(b"")

    await websocket.accept()
    sending = asyncio.create_task(downstream())
    try:
        while (data := (await websocket.receive()).get("bytes")) is not None:
            note_inward()
            if data:
                await loop.sock_sendall(stream, data)
            else:
                stream.shutdown(socket.SHUT_WR)
    except OSError:
        await sending  # A peer that has stopped reading may still have answered.
    finally:
        await cancel_all([sending])
