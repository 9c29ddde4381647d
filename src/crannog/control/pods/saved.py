"""Pods' files in the server's storage. They are passed along, and nothing here reads them."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import IO, cast

from crannog.control.pods.warden import Warden
from crannog.control.sandboxes.registry import Registry
from crannog.model.errors import DiskFullError, SandboxFailedError, TooLargeError, from_os_error
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.store.blobs import Blobs, DirectoryBlobs

Pieces = AsyncGenerator[bytes | memoryview, None]

_UNRECORDED = 10**9  # The generation of a sandbox with no record. Whichever turns up may have the files.
_SLACK = 256 << 20
_AT_ONCE = 4  # Files in scratch, each way.


class Saved:
    """A sandbox's changes are named by its generation, so that older ones never pass for the latest."""

    def __init__(self, blobs: Blobs, registry: Registry, settings: Settings, runtime: dict[str, str]) -> None:
        self._blobs = blobs
        self._registry = registry
        self._settings = settings
        self._runtime = runtime
        self._giving, self._taking = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_AT_ONCE)
        self._promised = 0  # Bytes that are being copied into a storage on this disk.

    async def keep(self, sandbox_id: str, warden: Warden) -> None:
        """Raises ConflictError if the pod never had the sandbox's files."""
        key = f"{_folder(sandbox_id)}/{self._generation_of(sandbox_id)}"
        await self.take(warden, warden.stream("capture", is_own=True), key)
        await self.forget(sandbox_id, but=key)

    async def latest(self, sandbox_id: str) -> str | None:
        keys = await self._blobs.keys(_folder(sandbox_id))
        generation, key = max(((int(key.rpartition("/")[2]), key) for key in keys), default=(-1, None))
        return key if generation >= self._generation_of(sandbox_id) else None

    async def insist_on_latest(self, sandbox_id: str) -> str:
        if key := await self.latest(sandbox_id):
            return key
        raise SandboxFailedError("The sandbox's pod was lost before its files had been saved.")

    async def forget(self, sandbox_id: str, but: str | None = None) -> None:
        for key in await self._blobs.keys(_folder(sandbox_id)):
            if key != but:
                await self._blobs.delete(key)

    async def lay(self, warden: Warden, rootfs: RootFileSystem) -> None:
        """Fits the pod's image out, and puts the layers on it."""
        await warden.ask("fit", object, files=self._runtime, user=rootfs.user, workdir=rootfs.workdir)
        for key in keys_of(rootfs.layers):
            await self.give(warden, key, is_own=False)

    async def give(self, warden: Warden, key: str, *, is_own: bool) -> None:
        async with self._scratch(self._giving) as file:
            await self._get(key, file)
            file.seek(0)
            await warden.apply(file, is_own=is_own)

    async def take(self, warden: Warden, pieces: Pieces, key: str) -> int:
        async with self._scratch(self._taking) as file:
            await self.receive(warden, pieces, file)
            return await self._put(key, file)

    async def receive(self, warden: Warden, pieces: Pieces, file: IO[bytes]) -> None:
        size, limit = 0, 2 * warden.pod.disk + _SLACK  # The kubelet looks at the disk only now and then.
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                if (size := size + len(piece)) > limit:
                    raise TooLargeError(f"The sandbox's files are over {format_bytes(limit)}.")
                self._insist_on_room(len(piece))
                await asyncio.to_thread(file.write, piece)

    async def join(self, keys: list[str], target: str) -> int:
        async with self._scratch(self._taking) as file:
            for key in keys:
                await self._get(key, file)
            return await self._put(target, file)

    def _generation_of(self, sandbox_id: str) -> int:
        entry = self._registry.get(sandbox_id)
        return entry.record.generation if entry else _UNRECORDED

    def _insist_on_room(self, size: int) -> None:
        free = shutil.disk_usage(self._settings.home).free - self._promised
        if free - size < self._settings.disk_reserve:
            raise DiskFullError("The server's disk is too full to pass the sandbox's files along.")

    async def _get(self, key: str, file: IO[bytes]) -> None:
        await self._blobs.get(key, cast(IO[bytes], _CheckedSink(file, self._insist_on_room)))

    async def _put(self, key: str, file: IO[bytes]) -> int:
        size = file.tell()
        file.flush()
        if copied := size if isinstance(self._blobs, DirectoryBlobs) else 0:
            self._insist_on_room(copied)
        self._promised += copied
        try:
            await self._blobs.put(key, file)
        finally:
            self._promised -= copied
        return size

    @contextlib.asynccontextmanager
    async def _scratch(self, turns: asyncio.Semaphore) -> AsyncIterator[IO[bytes]]:
        try:
            async with turns:
                with tempfile.TemporaryFile(dir=self._settings.home) as file:
                    yield file
        except OSError as error:
            raise from_os_error(error) from None


class _CheckedSink:
    def __init__(self, file: IO[bytes], check: Callable[[int], None]) -> None:
        self._file = file
        self._check = check
        self.flush = file.flush

    def write(self, piece: bytes) -> int:
        self._check(len(piece))
        return self._file.write(piece)


def key_of(layer: str) -> str:
    return f"kubernetes/{layer.partition('@')[0]}"


def keys_of(layers: tuple[str, ...]) -> list[str]:
    """The lowest first, without the image."""
    return [key_of(layer) for layer in reversed(layers) if layer.startswith("layers/")]


def _folder(sandbox_id: str) -> str:
    return f"kubernetes/sandboxes/{sandbox_id}"
