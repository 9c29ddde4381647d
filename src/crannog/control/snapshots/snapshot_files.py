"""A snapshot as one file: a tar of all its files, with a manifest as the first entry."""

import asyncio
import os
import tarfile
import tempfile
from collections.abc import AsyncIterator
from typing import IO

import msgspec

from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.control.snapshots.snapshot_copies import SnapshotCopies
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model import codec, wire
from crannog.model.commands import check_environment
from crannog.model.errors import CrannogError, InvalidRequestError, UnsupportedError, from_os_error
from crannog.model.rootfs import DEFAULT_SHARER, RootFileSystem, Sharer
from crannog.model.sandbox import WORKSPACE_DIRECTORY, PathText, Word
from crannog.model.settings import Settings
from crannog.model.snapshots import SnapshotInfo

FORMAT = 1

_MANIFEST = ".crannog-snapshot.json"
_MAX_MANIFEST = 1 << 20


class _Manifest(msgspec.Struct):
    format: int
    name: Word | None = None
    image: PathText = "host"
    distribution: Word | None = None
    many_ids: bool = True
    env: dict[str, str] = {}
    user: Word | None = None
    workdir: PathText = WORKSPACE_DIRECTORY
    sharer: Sharer = DEFAULT_SHARER

    def rootfs(self) -> RootFileSystem:
        """With no package sources: a file from anyone must not widen the network policy."""
        return RootFileSystem((), (), self.env, self.distribution, self.user, self.workdir, (), self.sharer)


class SnapshotFiles:
    def __init__(
        self,
        snapshots: Snapshots,
        copies: SnapshotCopies,
        fleet: Fleet,
        admission: Admission,
        settings: Settings,
    ) -> None:
        self._snapshots = snapshots
        self._copies = copies
        self._fleet = fleet
        self._admission = admission
        self._settings = settings

    async def export(self, principal: Principal, reference: str) -> "AsyncIterator[list[wire.Frame]]":
        record = self._snapshots.find(principal, reference)
        name = None if record.name == record.id else record.name
        node = self._fleet.of(record)
        if not node.online.is_set() and (record.stored or record.copies):
            node = self._fleet.default
        await node.until_online()
        rootfs, many_ids = await self._copies.on(node, record.id), node.many_ids
        manifest = _Manifest(
            FORMAT,
            name,
            record.image,
            rootfs.distribution,
            many_ids,
            rootfs.env,
            rootfs.user,
            rootfs.workdir,
            rootfs.sharer,
        )
        entry = tarfile.TarInfo(_MANIFEST)
        entry.size = len(content := codec.encode(manifest))
        yield [(wire.DATA, entry.tobuf() + content + bytes(-entry.size % tarfile.BLOCKSIZE))]
        reading, writing = os.pipe()

        async def produce() -> None:
            with open(writing, "wb") as sink, self._snapshots.layers.pinning(*rootfs.layers):
                await node.layers.export(rootfs.layers, sink)

        producer = asyncio.create_task(produce())
        producer.add_done_callback(lambda task: task.cancelled() or task.exception())
        reader = asyncio.StreamReader(wire.CHUNK)
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(reading, "rb")
        )
        try:
            while chunk := await reader.read(wire.CHUNK):
                yield [(wire.DATA, chunk)]
            await producer
        finally:
            pipe.close()  # If the client has left, this is what ends the job.
        yield [(wire.END, b"{}")]

    async def load(
        self, principal: Principal, name: str | None, chunks: AsyncIterator[bytes]
    ) -> SnapshotInfo:
        self._snapshots.check_free(principal, name)
        try:
            with tempfile.TemporaryFile(dir=self._settings.home, buffering=0) as file:
                async for chunk in chunks:
                    self._snapshots.check_room(principal, file.tell())
                    await self._admission.wait_for_room(0)
                    await asyncio.to_thread(file.write, chunk)
                size = file.tell()
                manifest = _read_manifest(file)
                self._snapshots.check_free(principal, name := name or manifest.name)
                await (node := self._fleet.default).until_online()
                with self._snapshots.layers.new_layer(node) as layer:
                    rootfs = await node.unpack(file, layer, manifest.rootfs(), manifest.many_ids)
                    made = self._snapshots.add(principal, name, node.id, None, manifest.image, rootfs, size)
            await self._snapshots.sync()  # The caller may delete the original next.
            return made
        except OSError as error:
            raise from_os_error(error) from None


def _read_manifest(file: IO[bytes]) -> _Manifest:
    """Leaves the file at the entry after it."""
    try:
        file.seek(0)
        entry = tarfile.TarInfo.frombuf(file.read(tarfile.BLOCKSIZE), "utf-8", "replace")
        if entry.name != _MANIFEST or not 0 < entry.size <= _MAX_MANIFEST:
            raise tarfile.ReadError
        manifest = codec.decode(file.read(entry.size), _Manifest)
        check_environment(manifest.env)
    except (tarfile.TarError, CrannogError):
        raise InvalidRequestError(
            "The file is not a Crannog snapshot.", "Give it as `snapshot export` wrote it, not compressed."
        ) from None
    if manifest.format > FORMAT:
        raise UnsupportedError("A newer Crannog exported this snapshot.", "Upgrade this one.")
    file.seek(-entry.size % tarfile.BLOCKSIZE, os.SEEK_CUR)
    return manifest
