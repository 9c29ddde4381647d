"""Keeps a copy of each snapshot in a bucket, as pieces that a workspace's snapshots share."""

import asyncio
import io
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import IO, TypeVar

from crannog.control.nodes.fleet import Fleet
from crannog.control.snapshots import pieces
from crannog.control.snapshots.snapshots import Snapshots
from crannog.images.oci.streams import in_thread
from crannog.model.errors import CrannogError, from_os_error
from crannog.model.tasks import cancel_all
from crannog.store.blobs import Blobs
from crannog.store.records import SnapshotRecord, Stored

T = TypeVar("T")

_UPLOADS_AT_ONCE = 2
_REQUESTS_AT_ONCE = 4  # For each snapshot.
_FIRST_RETRY_SECONDS = 2
_LONGEST_RETRY_SECONDS = 300
_LISTING_SECONDS = 3600
_RELISTING_SECONDS = 10
_DELETES_AT_ONCE = 32

logger = logging.getLogger(__name__)


class Storage:
    def __init__(self, blobs: Blobs, server: str, snapshots: Snapshots, fleet: Fleet) -> None:
        self._blobs = blobs
        self._folder = f"snapshots/{server}"  # Servers may share a bucket, and each sweeps only its own.
        self._snapshots = snapshots
        self._fleet = fleet
        self._present: set[str] = set()
        self._held: Counter[str] = Counter()  # By records, and by uploads and downloads under way.
        self._litter: set[str] = set()
        self._deleting = asyncio.Lock()
        self._uploads: dict[str, asyncio.Task[None]] = {}
        self._retries: dict[str, tuple[float, float]] = {}  # When, and after how long a pause.
        self._sweeping: asyncio.Task[None] | None = None
        self._listed = asyncio.Event()
        self._list_at = 0.0
        self._is_closed = False
        for record in snapshots:
            self._held.update(_keys_of(record))
        snapshots.on_removed.append(self._forget)

    def tick(self) -> None:
        now = time.monotonic()
        if self._is_closed:
            return
        if (self._litter or now >= self._list_at) and (not self._sweeping or self._sweeping.done()):
            self._sweeping = asyncio.create_task(self._sweep())
        # Counted for each node, so that a stuck runner holds up no other.
        busy = Counter(record.node for record in self._snapshots if record.id in self._uploads)
        for record in self._snapshots if self._listed.is_set() else ():
            if busy[record.node] >= _UPLOADS_AT_ONCE or record.id in self._uploads:
                continue
            # A setup is made again wherever it is needed.
            is_due = not (record.stored or record.setup) and now >= self._retries.get(record.id, (0, 0))[0]
            if is_due and (node := self._fleet.of(record)).online.is_set() and not node.stores_layers:
                self._begin(record)
                busy[record.node] += 1

    async def keep(self, record: SnapshotRecord) -> None:
        """Returns once it is stored."""
        if self._fleet.of(record).stores_layers:
            return
        if not record.stored and not self._is_closed:
            await asyncio.wait([upload := self._begin(record)])
            if not upload.cancelled():
                upload.result()
        if not record.stored:
            raise CrannogError(f"Storing {record.name} was cut short.")

    async def fetch(self, stored: Stored, sink: IO[bytes], before_each: Callable[[], None]) -> None:
        async def get(key: str) -> bytes:
            await self._blobs.get(key, content := _Bounded())
            return await asyncio.to_thread(pieces.unpacked, key.rpartition("/")[2], content.getvalue())

        keys = stored.keys()
        self._held.update(keys)
        try:
            for start in range(0, len(keys), _REQUESTS_AT_ONCE):
                before_each()
                batch = await _all(map(get, keys[start : start + _REQUESTS_AT_ONCE]))
                await asyncio.to_thread(sink.writelines, batch)
        finally:
            self._release(keys)

    async def close(self) -> None:
        self._is_closed = True
        tasks = [*self._uploads.values(), *filter(None, [self._sweeping])]
        await cancel_all(tasks)

    async def empty(self) -> None:
        """After a purge."""
        self._list_at = 0
        self._held.clear()
        await self._sweep()

    def _begin(self, record: SnapshotRecord) -> asyncio.Task[None]:
        def end(upload: asyncio.Task[None]) -> None:
            del self._uploads[record.id]
            pause = self._retries.pop(record.id, (0, _FIRST_RETRY_SECONDS / 2))[1]
            if not upload.cancelled() and (error := upload.exception()):
                logger.error("The snapshot %s is not stored yet: %s", record.id, error)
                pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
                self._retries[record.id] = time.monotonic() + pause, pause

        if record.id not in self._uploads:
            self._uploads[record.id] = asyncio.create_task(self._upload(record))
            self._uploads[record.id].add_done_callback(end)
        return self._uploads[record.id]

    async def _upload(self, record: SnapshotRecord) -> None:
        node, folder = self._fleet.of(record), f"{self._folder}/{record.workspace}"
        names: list[str] = []
        size, limit = 0, self._snapshots.largest_export(record)
        puts: list[asyncio.Task[None]] = []
        try:
            async with self._snapshots.layers.exported(node, record.rootfs) as stream:
                cutter = pieces.cut(stream)
                while found := await in_thread(lambda: next(cutter, None)):
                    if (size := size + len(found[1])) > limit:
                        raise CrannogError(f"{node.name} sent far more than the snapshot holds.")
                    async with self._deleting:
                        names.append(found[0])
                        self._held[key := f"{folder}/{found[0]}"] += 1
                    if key not in self._present:
                        puts.append(asyncio.create_task(self._put(key, found[1])))
                    if len(puts) == _REQUESTS_AT_ONCE:
                        await puts.pop(0)
            await _all(puts)
            self._snapshots.amend(record, stored=Stored(folder, tuple(names), node.many_ids))
            self._held.update(_keys_of(record))
        except OSError as error:
            raise from_os_error(error) from None
        finally:
            await cancel_all(puts)
            self._release([f"{folder}/{name}" for name in names])

    async def _put(self, key: str, piece: bytes) -> None:
        await self._blobs.put(key, io.BytesIO(await asyncio.to_thread(pieces.packed, piece)))
        self._present.add(key)

    def _release(self, keys: list[str]) -> None:
        for key in keys:
            self._held[key] -= 1
            if not self._held[key]:
                del self._held[key]
                self._litter.add(key)

    def _forget(self, record: SnapshotRecord) -> None:
        self._retries.pop(record.id, None)
        self._release(_keys_of(record))
        if upload := self._uploads.get(record.id):
            upload.cancel()

    async def _sweep(self) -> None:
        try:
            if time.monotonic() >= self._list_at:
                await self._take_stock()
            while self._litter:
                async with self._deleting:
                    batch = {self._litter.pop() for _ in range(min(len(self._litter), _DELETES_AT_ONCE))}
                    # A restored store names pieces in the original's folder, which are not its to delete.
                    batch = {key for key in batch if key.startswith(self._folder) and key not in self._held}
                    self._snapshots.make_durable()  # No deleted record comes back without its pieces.
                    self._present -= batch
                    await _all(map(self._blobs.delete, batch))
        except CrannogError as error:
            logger.error("The storage could not be swept: %s", error)
            self._litter.clear()  # The listing finds it again.
            self._list_at = time.monotonic() + _RELISTING_SECONDS

    async def _take_stock(self) -> None:
        """Finds what a crash left behind, and what has gone missing, which is stored again."""
        before = set(self._present)
        listed = set(await self._blobs.keys(self._folder))
        self._present = (self._present - before) | listed
        self._litter |= listed - self._held.keys()
        missing = self._held.keys() - self._present
        for record in self._snapshots if missing else ():
            if missing.intersection(keys := _keys_of(record)) and self._fleet.of(record).online.is_set():
                self._snapshots.amend(record, stored=None)
                self._release(keys)
        self._list_at = time.monotonic() + _LISTING_SECONDS
        self._listed.set()


def _keys_of(record: SnapshotRecord) -> list[str]:
    return record.stored.keys() if record.stored else []


class _Bounded(io.BytesIO):
    def write(self, content: bytes) -> int:  # type: ignore[override]
        if self.tell() > 2 * pieces.LARGEST:
            raise CrannogError("A piece in the storage is far too large, so it is not Crannog's.")
        return super().write(content)


async def _all(work: Iterable[Awaitable[T]]) -> list[T]:
    """As `gather`, but nothing is still under way when it raises."""
    tasks = [asyncio.ensure_future(each) for each in work]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
