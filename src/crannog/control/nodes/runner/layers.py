"""A runner's layers. On the server each name ends in the runner's id, so it can mean no other node's."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import Awaitable, Coroutine, Iterator
from typing import IO, Any, TypeVar

import msgspec

from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.link import Link
from crannog.control.nodes.runner.protocol import Files, Image
from crannog.control.pipes import write_to
from crannog.model import wire
from crannog.model.commands import check_environment
from crannog.model.errors import ConflictError, CrannogError, ProviderOfflineError, TooLargeError
from crannog.model.rootfs import RootFileSystem
from crannog.model.snapshots import Change
from crannog.model.tasks import task_group, ungrouped
from crannog.model.units import format_bytes

T = TypeVar("T")

LONG_SECONDS = 3600
IDLE_SECONDS = 120
MAX_EXPORT = 256 << 30


class RunnerLayers:
    def __init__(self, node_id: str, link: Link) -> None:
        self._suffix = f"@{node_id}"
        self._link = link

    def there(self, *layers: str) -> tuple[str, ...]:
        if not all(layer.endswith(self._suffix) for layer in layers):
            raise ConflictError("Those files are not on this runner.")
        return tuple(layer.removesuffix(self._suffix) for layer in layers)

    def files(self, rootfs: RootFileSystem) -> Files:
        return Files.of(rootfs, self.there(*rootfs.layers))

    def here(self, files: Files) -> RootFileSystem:
        """Package sources are marked as layers are, and hold on that runner only."""
        check_environment(files.env)
        sources = files.sources if isinstance(files, Image) else ()
        return msgspec.structs.replace(
            files.rootfs(),
            layers=tuple(layer + self._suffix for layer in files.layers),
            sources=tuple(source + self._suffix for source in sources),
        )

    def keep_only(self, in_use: set[str]) -> None:
        own = [layer for layer in in_use if layer.endswith(self._suffix)]
        self._link.post(protocol.Keep(list(self.there(*own))))

    async def capture(self, sandbox_id: str, target: str) -> int:
        request = protocol.Capture(sandbox_id, *self.there(target))
        return int(await self._link.call(request, protocol.Size, LONG_SECONDS))

    async def merge(self, layers: tuple[str, ...], target: str) -> int:
        request = protocol.Merge(self.there(*layers), *self.there(target))
        return int(await self._link.call(request, protocol.Size, LONG_SECONDS))

    async def carry(self, sandbox_id: str, old: RootFileSystem, new: RootFileSystem) -> None:
        await self._link.call(
            protocol.Carry(sandbox_id, self.files(old), self.files(new)), None, LONG_SECONDS
        )

    async def diff(self, sandbox_id: str, layers: tuple[str, ...], since: tuple[str, ...]) -> list[Change]:
        request = protocol.Diff(sandbox_id, self.there(*layers), self.there(*since))
        return list(await self._link.call(request, list[Change], LONG_SECONDS))

    async def export(self, layers: tuple[str, ...], file: IO[bytes]) -> None:
        async def fetch(stream: socket.socket) -> None:
            size = 0
            while data := await _soon(asyncio.get_running_loop().sock_recv(stream, wire.CHUNK)):
                if (size := size + len(data)) > MAX_EXPORT:
                    raise TooLargeError(f"A runner can export {format_bytes(MAX_EXPORT)} at most.")
                await write_to(file, data)

        with self._tar_stream() as (name, stream):
            await self._transfer(protocol.Export(self.there(*layers), name), fetch(stream))

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        async def send(stream: socket.socket) -> None:
            with contextlib.suppress(ConnectionError):  # The answer says why it stopped reading.
                while data := await asyncio.to_thread(archive.read, wire.CHUNK):
                    await _soon(asyncio.get_running_loop().sock_sendall(stream, data))
                stream.shutdown(socket.SHUT_WR)

        with self._tar_stream() as (name, stream):
            request = protocol.Unpack(self.there(layer)[0], Files.of(saved, ()), many_ids, name)
            await self._transfer(request, send(stream))
        return msgspec.structs.replace(saved, layers=(layer,), binds=())

    @contextlib.contextmanager
    def _tar_stream(self) -> Iterator[tuple[str, socket.socket]]:
        name = protocol.TAR_PREFIX + secrets.token_hex(8)
        try:
            stream = self._link.open(name)
        except OSError:
            raise ProviderOfflineError("The runner is offline.") from None
        with stream:
            yield name, stream

    async def _transfer(self, request: protocol.Request, moving: Coroutine[Any, Any, None]) -> None:
        """A stream that breaks just ends, so it is whole only if the link is the same afterwards."""
        with ungrouped(CrannogError, OSError):
            async with task_group() as tasks:
                answer = tasks.create_task(self._link.call(request, None, LONG_SECONDS))
                moved, epoch = tasks.create_task(moving), self._link.epoch
                await _soon(asyncio.wait([moved]), LONG_SECONDS)
                if isinstance(request, protocol.Export):  # It has nothing left to do.
                    await _soon(asyncio.wait([answer]))
        if epoch != self._link.epoch:
            raise ProviderOfflineError("The link to the runner broke during the transfer.")


async def _soon(step: Awaitable[T], seconds: float | None = None) -> T:
    try:
        async with asyncio.timeout(seconds or IDLE_SECONDS):
            return await step
    except TimeoutError:
        raise ProviderOfflineError("The transfer to or from the runner has stalled.") from None
