"""Waiting on, tuning and resetting non-blocking stream sockets."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable
from ipaddress import IPv4Address

SO_ORIGINAL_DST = 80
_SOCKADDR_IN_SIZE = 16
_KEEPALIVE_IDLE_SECONDS = 60


async def readable(stream: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    await _ready(stream.fileno(), loop.add_reader, loop.remove_reader)


async def writable(stream: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    await _ready(stream.fileno(), loop.add_writer, loop.remove_writer)


async def first_readable(stream: socket.socket, other: socket.socket) -> bool:
    """Waits for either, and says whether it was the first."""
    waits = [asyncio.create_task(readable(each)) for each in (stream, other)]
    try:
        return waits[0] in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[0]
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.wait(waits)


async def _ready(
    fd: int, watch: Callable[[int, Callable[[], None]], None], unwatch: Callable[[int], object]
) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(fd)


async def receive(stream: socket.socket, size: int) -> bytes:
    """Unlike `loop.sock_recv` this always yields, so a fast sender cannot hold the loop."""
    while True:
        await readable(stream)
        with contextlib.suppress(BlockingIOError):
            return stream.recv(size)


async def receive_exactly(stream: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        chunk = await receive(stream, size - len(data))
        if not chunk:
            raise ConnectionResetError("the connection closed early")
        data += chunk
    return data


def destination(stream: socket.socket) -> tuple[IPv4Address, int]:
    try:
        original = stream.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, _SOCKADDR_IN_SIZE)
    except OSError:
        # It was not redirected, so it was aimed where it arrived.
        address, port = stream.getsockname()
        return IPv4Address(address), port
    return IPv4Address(original[4:8]), int.from_bytes(original[2:4])


def prepare(stream: socket.socket) -> None:
    stream.setblocking(False)
    # An accepted socket inherits its listener's options, and lingering would make `close` block.
    _set_linger(stream, enabled=False)
    if stream.family in (socket.AF_INET, socket.AF_INET6):
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_IDLE_SECONDS)


def reset_on_close(stream: socket.socket) -> None:
    """So that the peer does not mistake a failure for the end of the data."""
    _set_linger(stream, enabled=True)


def _set_linger(stream: socket.socket, *, enabled: bool) -> None:
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", enabled, 0))
