"""Pods' files in the server's storage: hibernated sandboxes' changes, and layers. Nothing here reads them."""

import asyncio
import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import IO

from crannog.control.pods.warden import Warden
from crannog.model.errors import (
    DiskFullError,
    SandboxFailedError,
    TooLargeError,
    UnsupportedError,
    from_os_error,
)
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.snapshots import Change
from crannog.model.units import format_bytes
from crannog.store.blobs import Blobs

UNRECORDED = 10**9  # The generation of a sandbox that has no record. Whichever turns up may have the files.

_SLACK = 256 << 20


class Saved:
    """A sandbox's changes are named by its generation, so that older ones never pass for the latest."""

    def __init__(
        self,
        blobs: Blobs,
        settings: Settings,
        warden_of: Callable[[str], Warden | None],
        generation_of: Callable[[str], int],
    ) -> None:
        self._blobs = blobs
        self._settings = settings
        self._warden_of = warden_of
        self._generation_of = generation_of

    async def keep(self, sandbox_id: str, warden: Warden) -> None:
        key = f"{_folder(sandbox_id)}/{self._generation_of(sandbox_id)}"
        await self._take(warden, key, is_own=True)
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

    async def restore(self, warden: Warden, rootfs: RootFileSystem, own: str | None) -> None:
        for key in _keys(rootfs.layers):
            await self._give(warden, key, is_own=False)
        await warden.ask("mark", object)
        if own:
            await self._give(warden, own, is_own=True)

    async def discard(self, layer: str) -> None:
        await self._blobs.delete(_key(layer))

    async def capture(self, sandbox_id: str, target: str) -> int:
        if warden := self._warden_of(sandbox_id):
            return await self._take(warden, _key(target), is_own=False)
        return await self._join([await self.insist_on_latest(sandbox_id)], _key(target))

    async def merge(self, layers: tuple[str, ...], target: str) -> int:
        return await self._join(_keys(layers), _key(target))

    async def export(self, layers: tuple[str, ...], file: IO[bytes]) -> None:
        raise UnsupportedError("The provider kubernetes cannot export a snapshot.")

    async def carry(self, sandbox_id: str, old: RootFileSystem, new: RootFileSystem) -> None:
        raise UnsupportedError("The provider kubernetes lacks the capability renewal.")

    async def diff(self, sandbox_id: str, layers: tuple[str, ...], since: tuple[str, ...]) -> list[Change]:
        raise UnsupportedError("The provider kubernetes lacks the capability diff.")

    async def _take(self, warden: Warden, key: str, *, is_own: bool) -> int:
        limit = 2 * warden.pod.disk + _SLACK  # The kubelet looks at the disk only now and then.
        with self._scratch() as file:
            async with contextlib.aclosing(warden.capture(is_own=is_own)) as pieces:
                async for piece in pieces:
                    if file.tell() > limit:
                        raise TooLargeError(f"The sandbox's changes are over {format_bytes(limit)}.")
                    if shutil.disk_usage(self._settings.home).free < self._settings.disk_reserve:
                        raise DiskFullError("The server's disk is too full to take the sandbox's files.")
                    await asyncio.to_thread(file.write, piece)
            return await self._put(key, file)

    async def _give(self, warden: Warden, key: str, *, is_own: bool) -> None:
        with self._scratch() as file:
            await self._blobs.get(key, file)
            await warden.apply(file, is_own=is_own)

    async def _join(self, keys: list[str], target: str) -> int:
        with self._scratch() as file:
            for key in keys:
                await self._blobs.get(key, file)
            return await self._put(target, file)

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


def _folder(sandbox_id: str) -> str:
    return f"kubernetes/sandboxes/{sandbox_id}"


def _key(layer: str) -> str:
    return f"kubernetes/{layer.partition('@')[0]}"


def _keys(layers: tuple[str, ...]) -> list[str]:
    """The lowest first, without the image."""
    return [_key(layer) for layer in reversed(layers) if layer.startswith("layers/")]
