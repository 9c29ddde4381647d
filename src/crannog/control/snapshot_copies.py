"""Brings a snapshot to a node other than its own, from the storage or from that node."""

import asyncio
import tempfile
from pathlib import Path
from typing import IO

import msgspec

from crannog.control.admission import Admission
from crannog.control.nodes.base import RUNNER, Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.snapshots import Snapshots
from crannog.control.storage import Storage
from crannog.images.oci.streams import PIECE, in_thread
from crannog.model.errors import CrannogError, UnreachableError, from_os_error
from crannog.model.rootfs import RootFileSystem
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
        self._copying: dict[tuple[str, str], asyncio.Task[RootFileSystem]] = {}

    async def on(self, node: Node, snapshot_id: str) -> RootFileSystem:
        """All who ask meanwhile share one copy, which goes on if they leave."""
        record = self._snapshots.get(snapshot_id)
        if found := record.files_on(node.id):
            return found

        def end(copying: asyncio.Task[RootFileSystem]) -> None:
            del self._copying[key]
            if not copying.cancelled():
                copying.exception()

        if (key := (record.id, node.id)) not in self._copying:
            self._copying[key] = asyncio.create_task(self._copy(record, node))
            self._copying[key].add_done_callback(end)
        return await asyncio.shield(self._copying[key])

    async def close(self) -> None:
        for copying in self._copying.values():
            copying.cancel()
        await asyncio.gather(*self._copying.values(), return_exceptions=True)

    async def _copy(self, record: SnapshotRecord, node: Node) -> RootFileSystem:
        node.require("snapshots")
        # What a runner has said of package sources must not widen the policy elsewhere.
        saved = msgspec.structs.replace(record.rootfs, sources=()) if record.from_runner else record.rootfs
        try:
            with tempfile.TemporaryFile(dir=self._home) as spool, self._snapshots.new_layer(node) as layer:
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
        source = next((node for node in holders if node.online.is_set()), None)
        if not source and record.stored and self._storage:
            await self._storage.fetch(record.stored, spool, self._admission.require_disk)
            return record.stored.many_ids
        if not source:
            raise UnreachableError(
                f"The snapshot {record.name} is not in any storage. {holders[0].offline_error().message}"
            )
        rootfs = record.files_on(source.id)
        assert rootfs
        async with self._snapshots.exported(source, rootfs) as stream:
            while await in_thread(lambda: spool.write(stream.read(8 * PIECE))):
                self._admission.require_disk()
                if spool.tell() > self._snapshots.largest_export(record):
                    raise CrannogError(f"{source.name} sent far more than the snapshot holds.")
        return source.many_ids
