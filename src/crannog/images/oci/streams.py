"""Byte streams that are checked and decompressed as they pass. All of it blocks, so it runs in threads."""

import asyncio
import contextlib
import fcntl
import hashlib
import importlib
import io
import itertools
import os
import re
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import IO, Any, TypeVar

from crannog.model.errors import CrannogError, FileError
from crannog.model.whole_file import write_all

T = TypeVar("T")

PIECE = 1 << 19

_PIPE_BYTES = 1 << 20
_MAGIC_BYTES = 10
_XZ = b"\xfd7zXZ\x00"
_FORMATS = {
    rb"\x1f\x8b\x08": "isal.igzip",
    # A frame, or one that is to be skipped.
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": (
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    ),
    rb"BZh[1-9]1AY&SY": "bz2",
}


def start_thread(work: Callable[[], T], afterwards: Callable[[], object] = lambda: None) -> Future[T]:
    """Not of a pool: one that waits on a silent registry must hold up neither other work nor the exit."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        afterwards()

    threading.Thread(target=run, daemon=True).start()
    return outcome


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(work))


async def piped(chunks: Iterator[bytes], job: Callable[[IO[bytes]], Awaitable[T]]) -> T:
    """Gives a job the chunks as its input. If they fail, that is the cause, whatever the job made of it."""

    def feed() -> None:
        for chunk in chunks:
            write_all(writing, chunk)

    reading, writing = os.pipe()
    with contextlib.suppress(PermissionError):
        fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    # The job sees the end of its input only after the outcome is known here.
    fed = start_thread(feed, afterwards=lambda: os.close(writing))
    with open(reading, "rb") as pipe:
        try:
            outcome = await job(pipe)
        except CrannogError:
            if fed.done():
                fed.result()
            raise
    await asyncio.wrap_future(fed)
    return outcome


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def verified(chunks: Iterator[bytes], digest: str, size: int | None = None) -> Iterator[bytes]:
    """Nothing that it gave may be trusted until it has ended."""
    algorithm, _, wanted = digest.partition(":")
    hasher, count = hashlib.new(algorithm), 0
    for chunk in chunks:
        count += len(chunk)
        if size is not None and count > size:
            break
        hasher.update(chunk)
        yield chunk
    if hasher.hexdigest() != wanted or size not in (None, count):
        raise FileError(f"The content does not match its digest, {digest}.", "It is damaged, or was altered.")


def decompressed(chunks: Iterator[bytes]) -> Iterator[bytes]:
    start = b""
    while len(start) < _MAGIC_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    whole = itertools.chain([start], chunks)
    if not (opener := decompressor_for(start)):
        yield from whole
        return
    try:
        with opener(io.BufferedReader(_Reader(whole))) as file:
            yield from iter(lambda: file.read(PIECE), b"")
    except CrannogError:
        raise
    except Exception as error:  # Each library has its own.
        drain(chunks)  # A wrong digest is the better explanation.
        raise FileError(f"The compressed data is damaged: {error}.") from None


def decompressor_for(start: bytes) -> Callable[[IO[bytes]], Any] | None:
    """Told by the first bytes, since media types are often wrong and archives have none."""
    if start.startswith(_XZ):  # Its header decides how much memory the reader takes, up to 4 GB.
        raise FileError(
            "It is compressed with xz, which is not taken.", "Use gzip or zstd, or no compression."
        )
    for magic, module in _FORMATS.items():
        if re.match(magic, start):
            opener: Callable[[IO[bytes]], Any] = importlib.import_module(module).open
            return opener
    return None


def drain(chunks: Iterator[bytes]) -> None:
    for _ in chunks:
        pass


class _Reader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
