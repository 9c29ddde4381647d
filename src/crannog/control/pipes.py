"""Pipes between a job and whoever reads what it writes, as it comes."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import IO

from crannog.model.tasks import cancel_all

_PIPE_BYTES = 1 << 20


@contextlib.asynccontextmanager
async def output_of(work: Callable[[IO[bytes]], Awaitable[None]]) -> AsyncIterator[IO[bytes]]:
    """For a thread to read to its end. Only leaving the block tells whether that was all of it."""
    reading, writing = os.pipe()
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    with open(reading, "rb") as source, open(writing, "wb") as sink:
        job = asyncio.ensure_future(work(sink))
        job.add_done_callback(lambda _: sink.close())
        try:
            yield source
            await job
        finally:
            await cancel_all([job])  # Before the pipe is closed, which would wait for a thread that reads it.


async def write_to(pipe: IO[bytes], data: bytes) -> None:
    """With no thread: one that waits on a full pipe cannot be cancelled, and `close` would wait for it."""
    loop, descriptor, rest = asyncio.get_running_loop(), pipe.fileno(), memoryview(data)
    os.set_blocking(descriptor, False)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            has_room = asyncio.Event()
            loop.add_writer(descriptor, has_room.set)
            try:
                await has_room.wait()
            finally:
                loop.remove_writer(descriptor)
