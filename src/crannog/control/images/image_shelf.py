"""The images that are here: their names, and how long their layers stay."""

import asyncio
import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from crannog.control.identity import node_of
from crannog.control.names import new_id
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.images.library import ImageLibrary
from crannog.images.oci.documents import Blueprint
from crannog.images.oci.layer_store import LayerStore, layers_of
from crannog.model.errors import DiskFullError, NotFoundError
from crannog.model.images import ImageInfo, PullProgress
from crannog.model.references import ARCHIVES, SHORT_NAMES, parse_reference
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.version import __version__
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.image_records import ImageRecord

_USUAL_EXPANSION = 3
_SAVE_USE_SECONDS = 3600


class ImageShelf:
    def __init__(
        self,
        store: Store,
        library: ImageLibrary,
        admission: Admission,
        settings: Settings,
        clock: Callable[[], float],
        used_elsewhere: Callable[[], set[str]],
        on_changed: Callable[[str], None],
    ) -> None:
        self._node = node_of(settings.home)
        self.records = Catalog(store, ImageRecord, self._node)
        self._layers = LayerStore(library, settings)
        self._library = library
        self._admission = admission
        # Above the reserve itself, so that images go before sandboxes are stopped for want of disk.
        self._low_water = settings.disk_reserve * 5 // 4
        self._clock = clock
        self._used_elsewhere = used_elsewhere
        self._on_changed = on_changed
        self._pinned: Counter[str] = Counter()
        self._lent: weakref.WeakKeyDictionary[asyncio.Task[Any], RootFileSystem] = weakref.WeakKeyDictionary()
        self._unnamed: set[str] = set()  # Layers that no image has, and that go once nothing uses them.
        self._last_used: dict[str, float] = {}
        self._evicting: asyncio.Task[None] | None = None

    def recover(self) -> None:
        for record in self.records:
            if all(layer in self._layers.holders for layer in layers_needed(record)):
                for layer in layers_needed(record):
                    self._layers.holders[layer].add(record.workspace)
            else:
                self.records.remove(record)
        self._sweep()

    def tick(self) -> None:
        self._drop_unused()
        for record in self.records if self._last_used else ():
            if self._last_used.get(record.id, 0) > record.used_at + _SAVE_USE_SECONDS:
                record.used_at = self._last_used[record.id]
                self.records.put(record)
        is_idle = not self._evicting or self._evicting.done()
        if is_idle and self._layers.holders and self._admission.available_disk() < self._low_water:
            self._evicting = asyncio.create_task(self.make_room(0))

    def find(self, principal: Principal, reference: str) -> ImageRecord:
        if record := self.records.get(principal.workspace, parse_reference(reference).name):
            return record
        raise NotFoundError(f"There is no image {reference!r} here.", "`crannog image ls` lists them.")

    def lend(self, record: ImageRecord) -> RootFileSystem:
        """Its layers stay until the calling task ends, by when a sandbox's record names them."""
        self._last_used[record.id] = self._clock()
        if task := asyncio.current_task():
            self._lent[task] = record.rootfs
        return record.rootfs

    async def install(
        self,
        principal: Principal,
        names: list[str],
        image: Blueprint,
        digest: str | None,
        progress: PullProgress,
    ) -> list[ImageRecord]:
        with self._pinning(layers_of(image.image_id, image.diff_ids)):
            await self.make_room(self._layers.bytes_to_read(principal.workspace, image) * _USUAL_EXPANSION)
            while True:
                try:
                    rootfs = await self._layers.install(principal.workspace, image, progress)
                    break
                except DiskFullError:
                    if not self.prune(None):
                        raise
                    await self._library.empty_trash()
            return [self._name(principal, name, image, digest, rootfs) for name in names]

    async def refit(self, record: ImageRecord) -> ImageRecord:
        """What Crannog adds to an image is made again by each new version."""
        image = Blueprint(record.image_id, record.diff_ids, record.env, record.user, record.workdir, {})
        owner = Principal(record.workspace, record.owner)
        return (await self.install(owner, [record.name], image, record.digest, PullProgress()))[0]

    def remove(self, record: ImageRecord) -> None:
        self.records.remove(record)
        self._last_used.pop(record.id, None)
        self._on_changed(record.workspace)
        self._sweep()

    def prune(self, workspace: str | None, *, imported_too: bool = False) -> list[ImageInfo]:
        records = [each for each in self._spare(imported_too) if workspace in (None, each.workspace)]
        described = self.describe(records)
        for record in records:
            self.remove(record)
        return described

    def describe(self, records: list[ImageRecord]) -> list[ImageInfo]:
        in_use = self._used_elsewhere()
        return [
            ImageInfo(
                name=record.name,
                id=record.image_id,
                digest=record.digest,
                size=self._layers.size_of(layers_needed(record)),
                layers=len(record.diff_ids),
                user=record.user or None,
                workdir=record.workdir,
                env=record.env,
                created_at=datetime.fromtimestamp(record.created_at, UTC),
                in_use=record.rootfs.layers[0] in in_use,
            )
            for record in records
        ]

    def _name(
        self, principal: Principal, name: str, image: Blueprint, digest: str | None, rootfs: RootFileSystem
    ) -> ImageRecord:
        # Anyone can import under any name, so only what the registry gave counts as built in.
        if not digest or name not in (parse_reference(short).name for short in SHORT_NAMES):
            rootfs = msgspec.structs.replace(rootfs, sources=())
        earlier, now = self.records.get(principal.workspace, name), self._clock()
        record = ImageRecord(
            id=new_id("image"),
            workspace=principal.workspace,
            owner=principal.member,
            node=self._node,
            name=name,
            created_at=earlier.created_at if earlier and earlier.image_id == image.image_id else now,
            image_id=image.image_id,
            digest=digest,
            diff_ids=image.diff_ids,
            env=image.env,
            user=image.user,
            workdir=image.workdir,
            rootfs=rootfs,
            fitted_by=__version__,
            used_at=now,
        )
        self.records.put(record)
        if earlier and earlier.rootfs != rootfs:
            self._on_changed(record.workspace)
        return record

    async def make_room(self, size: int) -> None:
        while self._admission.available_disk() < self._low_water + size:
            await self._library.empty_trash()
            spare = self._spare(imported_too=False)
            if not spare or self._admission.available_disk() >= self._low_water + size:
                return
            self.remove(min(spare, key=lambda each: max(each.used_at, self._last_used.get(each.id, 0))))

    def _spare(self, imported_too: bool) -> list[ImageRecord]:
        """What was imported or built may be the only copy. The rest can be fetched again."""
        in_use = self._in_use()
        return [
            record
            for record in self.records
            if record.rootfs.layers[0] not in in_use
            and (imported_too or record.digest or record.name.startswith(f"{ARCHIVES}/"))
        ]

    @contextlib.contextmanager
    def _pinning(self, layers: list[str]) -> Iterator[None]:
        self._pinned.update(layers)
        try:
            yield
        finally:
            self._pinned -= Counter(layers)
            self._sweep()

    def _in_use(self) -> set[str]:
        lent = {layer for task, rootfs in self._lent.items() if not task.done() for layer in rootfs.layers}
        return self._used_elsewhere() | lent | set(self._pinned)

    def _sweep(self) -> None:
        self._unnamed = set(self._layers.holders).difference(*map(layers_needed, self.records))
        self._drop_unused()

    def _drop_unused(self) -> None:
        for layer in self._unnamed and self._unnamed - self._in_use():
            self._layers.discard(layer)
            self._unnamed.remove(layer)


def layers_needed(record: ImageRecord) -> list[str]:
    """With any that a higher one hides, which a new top layer is also made from."""
    return [record.rootfs.layers[0], *layers_of(record.image_id, record.diff_ids)[1:]]
