"""The server's end of one pod."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import IO, TypeVar

from crannog.gateway import pod_link
from crannog.gateway.pod_link import Dialler, PodAddress, PodStream
from crannog.model import wire
from crannog.model.errors import UnreachableError
from crannog.model.usage import LiveUsage
from crannog.providers.guest_client import GuestCall, GuestGoneError, read_error
from crannog.providers.kubernetes.layout import PORT
from crannog.providers.kubernetes.status import Pod

T = TypeVar("T")

_SILENCE_SECONDS = 600  # A walk of a large image says nothing until it finds a change.
_RETRY_SECONDS = 0.02
_RESTOCK_SECONDS = 0.01


class Warden:
    def __init__(self, pod: Pod, identity: bytes) -> None:
        self.pod = pod
        self.address = PodAddress(pod.address, PORT, pod.certificate, identity)
        self._dialler = Dialler(self.address)
        self._spare: PodStream | None = None  # It takes the handshake off the next call.
        self._stocking: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._measuring: asyncio.Task[LiveUsage] | None = None
        self._attending: asyncio.Task[None] | None = None
        self._has_notice = self._is_closed = False

    @property
    def is_ending(self) -> bool:
        return self._has_notice or bool(self.pod.removal)

    def attend(self, on_notice: Callable[[], None]) -> None:
        """The API tells of a node's shutdown, or of an eviction by the kubelet, only when it is too late."""

        async def wait() -> None:
            with contextlib.suppress(OSError), await self._dialler.dial(pod_link.NOTICE) as stream:
                await stream.take(1)
                self._has_notice = True
                on_notice()

        if not self._has_notice and (not self._attending or self._attending.done()):
            self._attending = asyncio.create_task(wait())

    async def until_listening(self) -> None:
        while not self._spare:
            try:
                self._spare = await self._dialler.dial()
            except OSError:
                await asyncio.sleep(_RETRY_SECONDS)

    def connect(self, purpose: bytes = pod_link.GUEST) -> socket.socket:
        """If the pod cannot be reached, the stream ends."""
        if self._is_closed:
            raise ConnectionRefusedError
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._tasks.add(task := asyncio.create_task(self._carry(purpose, ours)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: ours.close())
        return theirs

    def close(self) -> None:
        self._is_closed = True
        for task in (*self._tasks, self._stocking, self._attending):
            if task:
                task.cancel()
        if self._spare:
            self._spare.socket.close()

    async def dismiss(self) -> None:
        """For a pod that another is removing. The kubelet does not shorten a grace period that has begun."""
        with contextlib.suppress(OSError), await self._dialler.dial(pod_link.END) as stream:
            await asyncio.wait_for(stream.take(1), pod_link.HANDSHAKE_SECONDS)  # It ends without a word.

    async def ask(self, job: str, kind: type[T], **arguments: object) -> T:
        async with self._job(job, arguments) as call, asyncio.timeout(_SILENCE_SECONDS):
            return await call.result(kind)

    async def usage(self) -> LiveUsage:
        """Callers share one job, or a save could wait behind any number of them."""
        if not self._measuring or self._measuring.done():
            self._measuring = asyncio.create_task(self.ask("usage", LiveUsage))
            self._measuring.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._measuring)

    async def apply(self, changes: IO[bytes], *, is_own: bool) -> None:
        async with self._job("apply", {"is_own": is_own}) as call:
            await call.upload(_pieces_of(changes))
            await call.result(object)

    async def stream(
        self, job: str, given: IO[bytes] | None = None, **arguments: object
    ) -> AsyncGenerator[bytes | memoryview, None]:
        async with self._job(job, arguments) as call:
            if given:
                await call.upload(_pieces_of(given))
            while True:
                for kind, data in await asyncio.wait_for(call.receive(), _SILENCE_SECONDS):
                    if kind == wire.ERROR:
                        raise read_error(data)
                    if kind == wire.END:
                        return
                    yield data

    @contextlib.asynccontextmanager
    async def _job(self, name: str, arguments: dict[str, object]) -> AsyncIterator[GuestCall]:
        try:
            with GuestCall(self.connect(pod_link.JOB)) as call:
                await call.begin(name, arguments)
                yield call
        except (GuestGoneError, ConnectionError, TimeoutError):
            raise UnreachableError(
                f"The pod {self.pod.name} does not answer at {self.pod.address}."
            ) from None

    async def _carry(self, purpose: bytes, plain: socket.socket) -> None:
        with contextlib.suppress(OSError), self._take_spare() or await self._dialler.dial() as stream:
            if not self._stocking or self._stocking.done():
                self._stocking = asyncio.create_task(self._restock())
            await stream.send(purpose)
            await stream.splice(plain)

    def _take_spare(self) -> PodStream | None:
        spare, self._spare = self._spare, None
        if spare:
            try:
                spare.socket.recv(1)  # The warden says nothing unasked, so this is its end.
            except BlockingIOError:
                return spare
            except OSError:
                pass
            spare.socket.close()
        return None

    async def _restock(self) -> None:
        await asyncio.sleep(_RESTOCK_SECONDS)  # A short command is over by then, and has had the CPU.
        with contextlib.suppress(OSError):
            self._spare = await self._dialler.dial()


async def _pieces_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := await asyncio.to_thread(file.read, 4 * wire.CHUNK):
        yield piece
