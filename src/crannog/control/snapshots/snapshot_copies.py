"""Brings a snapshot to a node other than its own, from the storage or from that node."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO

import msgspec

from crannog.control.nodes.base import RUNNER, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.resources.admission import Admission
from crannog.control.snapshots.snapshots import Snapshots
from crannog.control.snapshots.storage import Storage
from crannog.images.oci.streams import PIECE, in_thread
from crannog.model.errors import CrannogError, SnapshotNotFoundError, UnreachableError, from_os_error
from crannog.model.rootfs import RootFileSystem
from crannog.model.tasks import SharedTasks, cancel_all
from crannog.store.records import SnapshotRecord


class SnapshotCopies:
    def __init__(
        self, snapshots: Snapshots, storage: Storage | None, fleet: Fleet, admission: Admission, home: Path
    ) -> None:
        self._snapshots = snapshots
        self._storage = storage
        self._fleet = fleet
        self._admission = admission
        self._home = home
        self._copying: SharedTasks[tuple[str, str], RootFileSystem] = SharedTasks()

    async def on(self, node: Node, snapshot_id: str) -> RootFileSystem:
        """All who ask meanwhile share one copy, which goes on if they leave."""
        record = self._snapshots.get(snapshot_id)
        if found := await _held_by(node, record):
            return found
        return await asyncio.shield(
            self._copying.join((record.id, node.id), lambda: self._copy(record, node))
        )

    async def close(self) -> None:
        await cancel_all(self._copying.values())

    async def _copy(self, record: SnapshotRecord, node: Node) -> RootFileSystem:
        node.require("snapshots")
        # What a runner has said of package sources must not widen the policy elsewhere.
        saved = msgspec.structs.replace(record.rootfs, sources=()) if record.from_runner else record.rootfs
        try:
            with (
                tempfile.TemporaryFile(dir=self._home) as spool,
                self._snapshots.layers.new_layer(node) as layer,
            ):
                many_ids = await self._spool(record, spool)
                spool.seek(0)
                rootfs = await node.unpack(spool, layer, saved, many_ids)
                rootfs = msgspec.structs.replace(rootfs, sizes={layer: sum(saved.sizes.values())})
                await node.sync()
                self._snapshots.amend(record, copies=record.copies | {node.id: rootfs})
                return rootfs
        except OSError as error:
            raise from_os_error(error) from None

    async def _spool(self, record: SnapshotRecord, spool: IO[bytes]) -> bool:
        """Returns whether its files have more than one owner."""
        # A runner could have altered its copy of another node's snapshot.
        copies = [node for node in map(self._fleet.get, record.copies) if node.kind != RUNNER]
        holders = [self._fleet.of(record), *copies]
        for source in holders:
            if source.online.is_set() and (rootfs := await _held_by(source, record)):
                await self._export(record, source, rootfs, spool)
                return source.many_ids
        if record.stored and self._storage:
            await self._storage.fetch(record.stored, spool, self._admission.require_disk)
            return record.stored.many_ids
        problem, own = f"The snapshot {record.name} is not in any storage.", holders[0]
        if own.online.is_set():
            raise SnapshotNotFoundError(f"{problem} The runner {own.name} no longer has its files.")
        raise UnreachableError(f"{problem} {own.offline_error().message}")

    async def _export(
        self, record: SnapshotRecord, source: Node, rootfs: RootFileSystem, spool: IO[bytes]
    ) -> None:
        async with self._snapshots.layers.exported(source, rootfs) as stream:
            while await in_thread(lambda: spool.write(stream.read(8 * PIECE))):
                self._admission.require_disk()
                if spool.tell() > self._snapshots.largest_export(record):
                    raise CrannogError(f"{source.name} sent far more than the snapshot holds.")


async def _held_by(node: Node, record: SnapshotRecord) -> RootFileSystem | None:
    files = record.files_on(node.id)
    return files if files and await node.holds(files.layers) else None
