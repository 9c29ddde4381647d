"""The one client of the guest, for every provider. Nothing that a guest sends is trusted."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any, Self, TypeVar

from crannog.model import codec, errors, wire
from crannog.model.errors import CrannogError, SandboxFailedError
from crannog.model.json_values import has_more_values

T = TypeVar("T")

_RECEIVE = 1 << 20
_SEND_BUFFER = 1 << 20
_STEPS_IN_A_TURN = 512  # One read can hold tens of thousands of tiny frames.
_MAX_VALUES = 2_000_000  # Twice those of the longest listing.
_MAX_BRIEF_BYTES = 1 << 20
_MAX_ERROR_BYTES = 1 << 20
# Clients and the daemon act on these: they replace the daemon, sign in again, or give a sandbox up.
_NOT_THE_GUESTS = (
    errors.DaemonOutdatedError,
    errors.UnauthenticatedError,
    errors.ForbiddenError,
    errors.UnreachableError,
    errors.SandboxNotFoundError,
)


class GuestGoneError(Exception):
    """The stream ended before its last frame. Only the caller can know why."""


class GuestCall:
    """One operation, on a stream of its own."""

    def __init__(self, stream: socket.socket, largest: int = wire.MAX_PAYLOAD) -> None:
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._decoder = wire.Decoder(largest)
        self._unread = memoryview(b"")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    @classmethod
    async def ask_briefly(
        cls,
        connect: Callable[[], socket.socket],
        operation: str,
        arguments: dict[str, Any],
        kind: type[T],
        patience: float = 10,
    ) -> T | None:
        """For the daemon's own questions, which a dead, stuck or hostile guest must not hold up."""
        try:
            async with asyncio.timeout(patience):
                with cls(connect(), _MAX_BRIEF_BYTES) as call:
                    await call.begin(operation, arguments)
                    return await call.result(kind)
        except (OSError, CrannogError, GuestGoneError):
            return None

    async def begin(self, operation: str, arguments: dict[str, Any]) -> None:
        await self._send(
            wire.message(wire.EVENT, {**arguments, "op": operation, "version": wire.PROTOCOL_VERSION})
        )

    async def upload(self, chunks: AsyncIterator[bytes]) -> None:
        """Stops early if the guest does; its answer then says why."""
        self._stream.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
        async for chunk in chunks:
            if chunk and not await self._send_frame(chunk):
                return
        await self._send(wire.message(wire.END, {}))

    async def receive(self) -> "list[wire.Frame]":
        """At least one frame."""
        frames: list[wire.Frame] = []
        while not frames:
            if self._unread:
                await asyncio.sleep(0)
            else:
                self._unread = memoryview(await self._read(_RECEIVE))
            frames, self._unread = self._decoder.feed_some(self._unread, _STEPS_IN_A_TURN)
        return frames

    async def result(self, kind: type[T]) -> T:
        last, payload = (await self.receive())[0]
        if last == wire.ERROR:
            raise read_error(payload)
        if last != wire.END:
            raise SandboxFailedError("The guest sent a stream where one answer was due.")
        return validated(payload, kind)

    async def take_stream(self) -> socket.socket:
        """For an operation after whose END frame the stream carries bare bytes. The caller closes it."""
        frames: list[wire.Frame] = []
        wanted = len(wire.message(wire.END, {}))
        while not frames and wanted:
            chunk = await self._read(wanted)
            wanted -= len(chunk)
            frames = self._decoder.feed(chunk)
        if not frames or frames[0][0] != wire.END:
            await self.result(object)
            raise GuestGoneError
        return self._stream.dup()

    async def receive_descriptors(self, count: int) -> list[int]:
        readable = asyncio.Event()
        self._loop.add_reader(self._stream.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(self._stream.fileno())
        descriptors: list[int] = []
        with contextlib.suppress(OSError):
            descriptors = socket.recv_fds(self._stream, 4096, count)[1]
        if len(descriptors) != count:
            for descriptor in descriptors:
                os.close(descriptor)
            raise GuestGoneError
        return descriptors

    async def _read(self, most: int) -> bytes:
        with contextlib.suppress(OSError):
            if chunk := await self._loop.sock_recv(self._stream, most):
                return chunk
        raise GuestGoneError

    async def _send_frame(self, data: bytes) -> bool:
        header = wire.HEADER.pack(wire.DATA, len(data))
        sent = 0
        with contextlib.suppress(OSError):  # In the usual case, this spares a copy of the data.
            sent = self._stream.sendmsg([header, data])
        return sent == len(header) + len(data) or await self._send((header + data)[sent:])

    async def _send(self, data: bytes) -> bool:
        try:
            await self._loop.sock_sendall(self._stream, data)
        except OSError:
            return False
        return True


async def in_pieces(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), wire.CHUNK):
        yield data[start : start + wire.CHUNK]


def validated(payload: bytes | memoryview, kind: type[T]) -> T:
    if has_more_values(payload := bytes(payload), _MAX_VALUES):
        raise errors.TooLargeError(
            f"The answer holds more than {_MAX_VALUES:,} values.", "Ask for less at once."
        )
    try:
        return codec.decode(payload, kind, strict=False)  # The guest gives times as numbers.
    except CrannogError as error:
        raise SandboxFailedError(f"The guest sent a malformed answer: {error.message[:200]}") from None


def read_error(payload: bytes | memoryview) -> CrannogError:
    if len(payload) > _MAX_ERROR_BYTES:
        return SandboxFailedError("The guest sent an error that is too long.")
    body = validated(payload, codec.ErrorBody)
    error = errors.from_wire(body.code, body.message, body.hint)
    return SandboxFailedError(body.message) if isinstance(error, _NOT_THE_GUESTS) else error
