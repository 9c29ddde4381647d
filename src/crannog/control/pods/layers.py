"""Snapshots of pods. A layer is a blob of changes, with a note beside it of its size and its image."""

import asyncio
import io
from collections.abc import Mapping
from typing import IO

import msgspec

from crannog.control.pods.images import PodImages, pinned_image
from crannog.control.pods.saved import Saved, key_of, keys_of
from crannog.control.pods.starter import Starter
from crannog.control.pods.warden import Warden
from crannog.control.sandboxes.registry import Registry
from crannog.images.library import HOST_IMAGE
from crannog.images.runtime import runtime_env
from crannog.model import codec
from crannog.model.errors import UnsupportedError
from crannog.model.rootfs import RootFileSystem
from crannog.model.snapshots import Change
from crannog.store.blobs import Blobs


class _Note(msgspec.Struct):
    image: RootFileSystem
    size: int


class PodLayers:
    def __init__(
        self,
        blobs: Blobs,
        saved: Saved,
        starter: Starter,
        images: PodImages,
        registry: Registry,
        wardens: Mapping[str, Warden],
    ) -> None:
        self._blobs = blobs
        self._saved = saved
        self._starter = starter
        self._images = images
        self._registry = registry
        self._wardens = wardens

    async def capture(self, sandbox_id: str, target: str) -> int:
        entry = self._registry.get(sandbox_id)
        assert entry and entry.record.rootfs
        rootfs, key = entry.record.rootfs, key_of(target)
        if warden := self._wardens.get(sandbox_id):
            size = await self._saved.take(warden, warden.stream("capture", is_own=False), key)
        else:
            size = await self._saved.join([await self._saved.insist_on_latest(sandbox_id)], key)
        await self._note(target, rootfs, size)
        return size

    async def merge(self, layers: tuple[str, ...], target: str) -> int:
        rootfs = await self._beneath(layers)
        size = await self._saved.join(keys_of(layers), key_of(target))
        await self._note(target, rootfs, size)
        return size

    async def size(self, layers: tuple[str, ...]) -> int:
        return sum(note.size for note in await asyncio.gather(*map(self._read_note, keys_of(layers))))

    async def export(self, layers: tuple[str, ...], file: IO[bytes]) -> None:
        """Only a pod has the image's files."""
        rootfs = await self._beneath(layers)

        async def work(warden: Warden) -> None:
            await self._saved.lay(warden, rootfs)
            await self._saved.receive(warden, warden.stream("export"), file)

        await self._starter.errand(pinned_image(rootfs), work)

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        """A pod needs some image, so the layer replaces all of the default one."""
        if saved.distribution:
            raise UnsupportedError(
                f"The snapshot needs the /usr of a host with {saved.distribution}, which a pod lacks.",
                "Snapshots of any image but `host` start anywhere.",
            )
        image = await self._images.resolve(HOST_IMAGE, refresh=False)
        rootfs = msgspec.structs.replace(
            saved, layers=(layer, *image.layers), binds=image.binds, env=runtime_env(saved.env)
        )

        async def work(warden: Warden) -> int:
            changes = warden.stream("replace", archive, many_ids=many_ids, user=saved.user)
            return await self._saved.take(warden, changes, key_of(layer))

        await self._note(layer, rootfs, await self._starter.errand(pinned_image(image), work))
        return rootfs

    async def discard(self, layer: str) -> None:
        for key in (key_of(layer), f"{key_of(layer)}.json"):
            await self._blobs.delete(key)

    async def carry(self, sandbox_id: str, old: RootFileSystem, new: RootFileSystem) -> None:
        raise UnsupportedError("The provider kubernetes lacks the capability renewal.")

    async def diff(self, sandbox_id: str, layers: tuple[str, ...], since: tuple[str, ...]) -> list[Change]:
        raise UnsupportedError("The provider kubernetes lacks the capability diff.")

    async def _note(self, layer: str, rootfs: RootFileSystem, size: int) -> None:
        image = RootFileSystem((), rootfs.binds, user=rootfs.user, workdir=rootfs.workdir)
        await self._blobs.put(f"{key_of(layer)}.json", io.BytesIO(codec.encode(_Note(image, size))))

    async def _read_note(self, key: str) -> _Note:
        await self._blobs.get(f"{key}.json", note := io.BytesIO())
        return codec.decode(note.getvalue(), _Note)

    async def _beneath(self, layers: tuple[str, ...]) -> RootFileSystem:
        # The lowest, since an agent's layer may have been made on another image.
        note = await self._read_note(keys_of(layers)[0])
        return msgspec.structs.replace(note.image, layers=layers)
