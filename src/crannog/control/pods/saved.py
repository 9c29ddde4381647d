"""Pods' files in the server's storage. They are passed along, and nothing here reads them."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import AsyncGenerator, Iterator
from typing import IO

from crannog.control.pods.warden import Warden
from crannog.control.registry import Registry
from crannog.model.errors import DiskFullError, SandboxFailedError, TooLargeError, from_os_error
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.store.blobs import Blobs

Pieces = AsyncGenerator[bytes | memoryview, None]

_UNRECORDED = 10**9  # The generation of a sandbox with no record. Whichever turns up may have the files.
_SLACK = 256 << 20


class Saved:
    """A sandbox's changes are named by its generation, so that older ones never pass for the latest."""

    def __init__(self, blobs: Blobs, registry: Registry, settings: Settings, runtime: dict[str, str]) -> None:
        self._blobs = blobs
        self._registry = registry
        self._settings = settings
        self._runtime = runtime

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
        with self._scratch() as file:
            await self._blobs.get(key, file)
            file.seek(0)
            await warden.apply(file, is_own=is_own)

    async def take(self, warden: Warden, pieces: Pieces, key: str) -> int:
        with self._scratch() as file:
            await self.receive(warden, pieces, file)
            return await self._put(key, file)

    async def receive(self, warden: Warden, pieces: Pieces, file: IO[bytes]) -> None:
        size, limit = 0, 2 * warden.pod.disk + _SLACK  # The kubelet looks at the disk only now and then.
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                if (size := size + len(piece)) > limit:
                    raise TooLargeError(f"The sandbox's files are over {format_bytes(limit)}.")
                if shutil.disk_usage(self._settings.home).free < self._settings.disk_reserve:
                    raise DiskFullError("The server's disk is too full to take the sandbox's files.")
                await asyncio.to_thread(file.write, piece)

    async def join(self, keys: list[str], target: str) -> int:
        with self._scratch() as file:
            for key in keys:
                await self._blobs.get(key, file)
            return await self._put(target, file)

    def _generation_of(self, sandbox_id: str) -> int:
        entry = self._registry.get(sandbox_id)
        return entry.record.generation if entry else _UNRECORDED

    async def _put(self, key: str, file: IO[bytes]) -> int:
        size = file.tell()
        file.flush()
        await self._blobs.put(key, file)
        return size

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[IO[bytes]]:
        try:
            with tempfile.TemporaryFile(dir=self._settings.home) as file:
                yield file
        except OSError as error:
            raise from_os_error(error) from None


def key_of(layer: str) -> str:
    return f"kubernetes/{layer.partition('@')[0]}"


def keys_of(layers: tuple[str, ...]) -> list[str]:
    """The lowest first, without the image."""
    return [key_of(layer) for layer in reversed(layers) if layer.startswith("layers/")]


def _folder(sandbox_id: str) -> str:
    return f"kubernetes/sandboxes/{sandbox_id}"
