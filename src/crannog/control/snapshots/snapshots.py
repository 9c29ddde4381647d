"""The records of snapshots."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import check_name, new_id
from crannog.control.nodes.base import RUNNER
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Need, Principal, workspace_itself
from crannog.control.resources.quotas import Quotas
from crannog.control.sandboxes import clones
from crannog.control.sandboxes.registry import Registry
from crannog.control.snapshots.layer_users import LayerUsers
from crannog.control.snapshots.shared_layers import SharedLayers, stacked
from crannog.guest.linux import boot_id
from crannog.images.library import ImageLibrary
from crannog.model.errors import ConflictError, SnapshotNotFoundError
from crannog.model.rootfs import RootFileSystem
from crannog.model.snapshots import Change, SnapshotInfo
from crannog.store.database import Store
from crannog.store.records import MemoryImage, Setup, SnapshotRecord

_MAX_BESIDES = 64 << 30  # In an export, beside what the sandbox wrote: its image, and holes.
_NOWHERE = "that lost power"


class Snapshots:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        images: ImageLibrary,
        quotas: Quotas,
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._quotas = quotas
        quotas.bytes_in_snapshots = self._bytes_held
        self._clock = clock
        self._records = {record.id: record for record in store.load(SnapshotRecord)}
        self._users = LayerUsers(registry)
        self.layers = SharedLayers(lifecycle, fleet, images, self._recorded_layers)
        self.is_session_open: Callable[[str], bool] = lambda _session: False
        self.on_removed: list[Callable[[SnapshotRecord], object]] = []
        self.make_durable = store.sync
        self._syncing = asyncio.Lock()
        # Its files may be the only copy on disk of what a snapshot or fork holds.
        lifecycle.before_destroy = self.sync
        lifecycle.on_destroyed.append(lambda entry: self.layers.release(entry.record.rootfs))

    def __iter__(self) -> Iterator[SnapshotRecord]:
        return iter(list(self._records.values()))

    def recover(self) -> None:
        for record in list(self._records.values()):
            # The power went before its files were on disk.
            if record.unsynced_in not in (None, boot_id()) and record.node == self._fleet.local.id:
                if record.stored or record.copies:  # Its own layers are never used again.
                    self.amend(record, node=_NOWHERE, unsynced_in=None)
                    self._drop_memory(record, "The power went before they were on disk.")
                else:
                    self._store.remove(self._records.pop(record.id))

    async def sync(self) -> None:
        async with self._syncing:
            unsynced = [record for record in self._records.values() if record.unsynced_in]
            for node in map(
                self._fleet.get, self.layers.unsynced_nodes | {record.node for record in unsynced}
            ):
                if node.online.is_set():
                    self.layers.unsynced_nodes.discard(node.id)
                    await node.sync()
                    for record in unsynced:
                        if record.node == node.id:
                            record.unsynced_in = None
                            self._store.save(record)

    def get(self, snapshot_id: str) -> SnapshotRecord:
        if record := self._records.get(snapshot_id):
            return record
        raise SnapshotNotFoundError(f"The snapshot {snapshot_id} has been deleted.")

    def amend(self, record: SnapshotRecord, **changes: Any) -> None:
        """Memory changes only if the store did."""
        self._store.save(msgspec.structs.replace(self.get(record.id), **changes))
        for field, value in changes.items():
            setattr(record, field, value)

    def largest_export(self, record: SnapshotRecord) -> int:
        """A node is not trusted to end its stream."""
        return 2 * sum(record.rootfs.sizes.values()) + _MAX_BESIDES

    def find(self, principal: Principal, reference: str, need: Need = "open") -> SnapshotRecord:
        for record in self.of(principal):
            if reference in (record.id, record.name):
                if not (record.setup and need != "manage" and principal.has("sandbox.use")):
                    principal.insist(need, record)
                return record
        raise SnapshotNotFoundError(
            f"There is no snapshot {reference!r}.", "`crannog snapshot ls` lists them."
        )

    def select(self, principal: Principal) -> list[SnapshotInfo]:
        return [describe_snapshot(record) for record in self.of(principal) if principal.may("read", record)]

    def delete(self, principal: Principal, reference: str) -> None:
        """Sandboxes that started from it keep its files."""
        record = self.find(principal, reference, "manage")
        if record.session and self.is_session_open(record.session):
            raise ConflictError(
                f"{record.name} is the checkpoint of a session.",
                f"`crannog session rm {record.session}` removes both.",
            )
        self._remove(record)

    def drop(self, snapshot_id: str) -> None:
        if record := self._records.get(snapshot_id):
            self._remove(record)

    def drop_checkpoints(self, principal: Principal, session: str, but: str | None = None) -> None:
        for record in self.of(principal):
            if record.session == session and record.id != but:
                self._remove(record)

    def drop_memories(self, owner: Principal) -> None:
        """Of a member who has left. They hold secrets, and nobody else may start from them."""
        for record in self.of(owner):
            if record.owner == owner.member:
                self._drop_memory(record, "Their owner has left the workspace.")

    async def take(
        self, principal: Principal, reference: str, name: str | None, memory: bool = False
    ) -> SnapshotInfo:
        entry = self._registry.find(principal, reference)
        self.check_free(principal, name)
        clones.wants_memory(principal, entry.record, self._fleet.of(entry.record), memory, is_fork=False)
        async with self.layers.copied(entry, memory=memory) as (rootfs, size, image):
            record = entry.record
            return self.add(
                principal,
                name,
                record.node,
                record.name,
                record.image,
                rootfs,
                size,
                memory=image,
                provider=record.provider,
            )

    async def diff(self, principal: Principal, reference: str, since: str | None) -> list[Change]:
        entry = self._registry.find(principal, reference)
        (node := self._fleet.of(entry.record)).require("diff")
        files = self.find(principal, since).files_on(node.id) if since else None
        if since and not files:
            raise ConflictError(f"The snapshot {since} is not on the sandbox's provider, {node.name}.")
        earlier = files.layers if files else ()
        with self.layers.pinning(*earlier):
            async with self._lifecycle.held_still(entry) as rootfs:
                return await node.layers.diff(entry.id, rootfs.layers, earlier or rootfs.layers)

    def check_room(self, principal: Principal, size: int) -> None:
        self._quotas.admit_snapshot(principal.workspace, size)

    def check_free(self, principal: Principal, name: str | None) -> None:
        if name is None:
            return
        check_name(name)
        if any(record.name == name for record in self.of(principal)):
            raise ConflictError(
                f"There is a snapshot named {name} already.", f"`crannog snapshot rm {name}` removes it."
            )

    def add(
        self,
        principal: Principal,
        name: str | None,
        node: str,
        sandbox: str | None,
        image: str,
        rootfs: RootFileSystem,
        size: int,
        setup: Setup | None = None,
        session: str | None = None,
        memory: MemoryImage | None = None,
        provider: str | None = None,
    ) -> SnapshotInfo:
        self.check_free(principal, name)
        self.check_room(principal, size + (memory.size if memory else 0))
        snapshot_id = new_id("snap")
        record = SnapshotRecord(
            id=snapshot_id,
            workspace=principal.workspace,
            owner=principal.member,
            node=node,
            name=name or snapshot_id,
            created_at=self._clock(),
            sandbox=sandbox,
            image=image,
            rootfs=stacked(rootfs, rootfs.layers, size),
            size=size,
            unsynced_in=boot_id(),
            setup=setup,
            session=session,
            memory=memory,
            provider=provider,
            from_runner=self._fleet.get(node).kind == RUNNER,
        )
        self._store.add(record)
        self._records[record.id] = record
        return describe_snapshot(record)

    def forget_all(self) -> None:
        while self._records:
            self._store.remove(self._records.popitem()[1])

    def of(self, principal: Principal) -> list[SnapshotRecord]:
        return [record for record in self._records.values() if record.workspace == principal.workspace]

    def _recorded_layers(self) -> set[str]:
        users = [
            files for record in self._records.values() for files in (record.rootfs, *record.copies.values())
        ]
        memories = {record.memory.layer for record in self._records.values() if record.memory}
        return {layer for rootfs in users for layer in rootfs.layers} | memories | self._users.layers()

    def _remove(self, record: SnapshotRecord) -> None:
        self._store.remove(record)
        del self._records[record.id]
        for listener in self.on_removed:
            listener(record)
        for files in (record.rootfs, *record.copies.values()):
            self.layers.release(files)
        if record.memory:
            self.layers.release(RootFileSystem((record.memory.layer,)))

    def _drop_memory(self, record: SnapshotRecord, reason: str) -> None:
        if memory := record.memory:
            self.amend(record, memory=None, processes_lost=reason)
            self.layers.release(RootFileSystem((memory.layer,)))

    def _bytes_held(self, workspace: str) -> int:
        """A layer counts for as long as anything lies on it, even when its snapshot has been deleted."""
        owner = workspace_itself(workspace)
        users = [entry.record.rootfs for entry in self._registry.of(owner) if not entry.is_over]
        users += [record.rootfs for record in self.of(owner)]
        return sum(record.memory.size for record in self.of(owner) if record.memory) + sum(
            {layer: size for rootfs in users if rootfs for layer, size in rootfs.sizes.items()}.values()
        )


def describe_snapshot(record: SnapshotRecord) -> SnapshotInfo:
    created_at = datetime.fromtimestamp(record.created_at, UTC)
    return SnapshotInfo(
        record.id,
        record.name,
        record.sandbox,
        record.image,
        record.size,
        created_at,
        bool(record.stored),
        record.memory.size if record.memory else None,
    )
