"""The layers of OCI images on disk. Each is unpacked once, whatever number of images have it.

Knowing a digest is no right to a layer. A workspace gets one that is here already only after it has
supplied every byte of it too.
"""

import asyncio
import contextlib
import hashlib
import os
import weakref
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from crannog.images.library import OCI_PREFIX, ImageLibrary
from crannog.images.oci.documents import Blob, Blueprint
from crannog.images.oci.streams import decompressed, drain, in_thread, piped, verified
from crannog.images.runtime import RUNTIME_BIND, runtime_env
from crannog.model import codec
from crannog.model.errors import CrannogError, FileError, TooLargeError
from crannog.model.images import PullProgress
from crannog.model.rootfs import DEFAULT_SHARER, RootFileSystem, Sharer
from crannog.model.settings import Settings
from crannog.model.tasks import cancel_all, task_group, ungrouped
from crannog.model.units import format_bytes
from crannog.model.version import __version__

_AT_ONCE = 4


class _Note(msgspec.Struct):
    """What a job said of the layer that it made. Only a top layer has more than a size."""

    size: int
    over: tuple[str, ...] = ()
    user: str | None = None
    sources: tuple[str, ...] = ()
    sharer: Sharer = DEFAULT_SHARER


def layers_of(image_id: str, diff_ids: tuple[str, ...]) -> list[str]:
    """Topmost first. Overlay refuses a layer twice, and a repeat undoes all that the earlier one did."""
    return [_name(f"{__version__} {image_id}"), *dict.fromkeys(map(_name, reversed(diff_ids)))]


def _name(ingredients: str) -> str:
    return f"layers/{OCI_PREFIX}{hashlib.sha256(ingredients.encode()).hexdigest()[:32]}"


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(
            f"The image is larger than {format_bytes(limit)}.", "The setting image_limit says so."
        )


class _Intake:
    """Counts one image's bytes as its threads read them, and stops them all at the limit."""

    def __init__(self, progress: PullProgress, limit: int) -> None:
        self.progress = progress
        self.is_over = False
        self._limit = limit
        self._plain_bytes = self._disk_bytes = 0

    def read(self, blob: Blob, diff_id: str) -> Iterator[bytes]:
        for chunk in verified(decompressed(self._counted(blob)), diff_id):
            self._plain_bytes += len(chunk)
            self._check(self._plain_bytes)
            yield chunk

    def count_layer(self, size: int) -> None:
        self.progress.layers_done += 1
        self._disk_bytes += size
        self._check(self._disk_bytes)

    def _check(self, size: int) -> None:
        _check_size(size, self._limit)
        if self.is_over:
            raise CrannogError("The image is no longer wanted.")

    def _counted(self, blob: Blob) -> Iterator[bytes]:
        for chunk in blob.read():
            self.progress.bytes_done += len(chunk)
            self._check(self.progress.bytes_done)
            yield chunk


class LayerStore:
    def __init__(self, library: ImageLibrary, settings: Settings) -> None:
        self._library = library
        self._home = settings.home
        self._limit = settings.image_limit
        self._locks: weakref.WeakValueDictionary[tuple[str, str], asyncio.Lock] = (
            weakref.WeakValueDictionary()
        )
        self._notes: dict[str, _Note] = {}
        # For each layer on disk, the workspaces that have shown that they hold it.
        self.holders: dict[str, set[str]] = {}
        for path in self._home.glob(f"layers/{OCI_PREFIX}*"):
            if path.is_dir():
                self.holders[f"layers/{path.name}"] = set()
            elif not path.with_suffix("").exists():
                path.unlink()

    def bytes_to_read(self, workspace: str, image: Blueprint) -> int:
        size = sum(blob.size for blob in self._missing(workspace, image).values())
        _check_size(size, self._limit)
        return size

    async def install(self, workspace: str, image: Blueprint, progress: PullProgress) -> RootFileSystem:
        """Once it returns, all the image's layers would survive a power cut. The caller keeps them pinned."""
        top, *beneath = layers_of(image.image_id, image.diff_ids)
        async with contextlib.nullcontext() if top in self.holders else self._fitting(image, top, beneath):
            await self._unpack(workspace, image, progress)
        await self._library.sync()
        note = self._note(top)
        return RootFileSystem(
            layers=(top, *note.over),
            binds=(RUNTIME_BIND,),
            env=runtime_env(image.env),
            user=note.user,
            workdir=image.workdir,
            sources=note.sources,
            sharer=note.sharer,
        )

    def size_of(self, layers: list[str]) -> int:
        return sum(self._note(layer).size for layer in layers)

    def discard(self, layer: str) -> None:
        self._library.discard(layer)
        (self._home / f"{layer}.json").unlink(missing_ok=True)
        self.holders.pop(layer)
        self._notes.pop(layer, None)

    @contextlib.asynccontextmanager
    async def _fitting(self, image: Blueprint, top: str, beneath: list[str]) -> AsyncIterator[None]:
        """Makes the top layer once the block has ended well. Its job starts up meanwhile."""
        with self._library.draft() as draft, self._library.draft() as scratch:
            job = {"over": beneath, "user": image.user, "workdir": image.workdir, "scratch": scratch.name}
            reading, writing = os.pipe()
            with open(reading, "rb") as waiting, open(writing, "wb", buffering=0) as word:
                fitting = asyncio.create_task(self._library.run_job("fitting_job", draft, job, waiting))
                try:
                    yield
                    word.write(b"!")
                    self._keep(draft, top, await fitting)
                finally:
                    await cancel_all([fitting])

    async def _unpack(self, workspace: str, image: Blueprint, progress: PullProgress) -> None:
        missing, intake = self._missing(workspace, image), _Intake(progress, self._limit)
        progress.bytes_done, progress.bytes = 0, self.bytes_to_read(workspace, image)
        progress.layers_done, progress.layers = 0, len(missing)
        turns = asyncio.Semaphore(_AT_ONCE)
        try:
            with ungrouped(Exception):
                async with task_group() as tasks:
                    # The largest takes longest, so it starts first.
                    for diff_id in sorted(missing, key=lambda key: -missing[key].size):
                        tasks.create_task(self._obtain(workspace, diff_id, missing[diff_id], intake, turns))
        finally:
            intake.is_over = True

    async def _obtain(
        self, workspace: str, diff_id: str, blob: Blob, intake: _Intake, turns: asyncio.Semaphore
    ) -> None:
        layer = _name(diff_id)
        # A lock for each workspace, so that no slow registry of another's can hold a pull up.
        async with turns, self._locks.setdefault((workspace, layer), asyncio.Lock()):
            try:
                if self._holds(workspace, layer):  # Another pull has just brought it.
                    intake.progress.bytes_done += blob.size
                elif layer in self.holders:
                    await in_thread(lambda: drain(intake.read(blob, diff_id)))
                else:
                    await self._extract(layer, intake.read(blob, diff_id))
            except FileError as error:
                raise type(error)(f"Layer {diff_id[7:19]}: {error.message}", error.hint) from None
            self.holders[layer].add(workspace)
            intake.count_layer(self._note(layer).size)

    async def _extract(self, layer: str, chunks: Iterator[bytes]) -> None:
        with self._library.draft() as draft:
            job = {"limit": self._limit}
            note = await piped(chunks, lambda pipe: self._library.run_job("changeset_job", draft, job, pipe))
            self._keep(draft, layer, note)

    def _keep(self, draft: Path, layer: str, note: bytes) -> None:
        if layer in self.holders:  # Another pull was quicker.
            return
        (self._home / f"{layer}.json").write_bytes(note)
        draft.rename(self._home / layer)
        self.holders[layer] = set()

    def _note(self, layer: str) -> _Note:
        if layer not in self._notes:
            self._notes[layer] = codec.decode((self._home / f"{layer}.json").read_bytes(), _Note)
        return self._notes[layer]

    def _missing(self, workspace: str, image: Blueprint) -> dict[str, Blob]:
        return {key: blob for key, blob in image.blobs.items() if not self._holds(workspace, _name(key))}

    def _holds(self, workspace: str, layer: str) -> bool:
        return workspace in self.holders.get(layer, ())
