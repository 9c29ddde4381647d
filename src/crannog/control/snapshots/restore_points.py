"""Copies of host directories from before an agent worked in them."""

import asyncio
import contextlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from pathlib import PurePath

import msgspec

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import NODE, new_id
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.images.library import ImageLibrary
from crannog.model.errors import (
    CrannogError,
    DiskFullError,
    FileError,
    InvalidRequestError,
    NotFoundError,
    PathNotFoundError,
    from_os_error,
)
from crannog.model.restore_points import Occasion, Restored, RestorePointInfo, RestoreRequest, can_write_in
from crannog.model.sandbox import Mount
from crannog.model.settings import Settings
from crannog.model.snapshots import Change
from crannog.providers.native.points.protection import PROTECTED
from crannog.providers.native.provider import NativeProvider
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.records import Record
from crannog.store.restore_points import RestorePointRecord

KEPT_NEWEST: dict[Occasion, int] = {"start": 10, "restore": 3}
KEPT_DAYS = 7
KEPT_SECONDS = 30 * 86400


def outdated(points: list[RestorePointRecord], now: float, sandbox_ids: set[str]) -> list[RestorePointRecord]:
    """Of one directory's, oldest first. Each day's first outlasts any number of starts on that day."""
    by_occasion = {kind: [point for point in points if point.before == kind] for kind in KEPT_NEWEST}
    starts = by_occasion["start"]
    daily = {datetime.fromtimestamp(point.created_at).date(): point for point in reversed(starts)}
    recent = [point for kind, count in KEPT_NEWEST.items() for point in by_occasion[kind][-count:]]
    recent += list(daily.values())[:KEPT_DAYS]
    kept = {point.id for point in recent if now - point.created_at < KEPT_SECONDS}
    kept.update(
        {each: point.id for point in starts for each in point.sandboxes if each in sandbox_ids}.values()
    )
    return [point for point in points if point.id not in kept]


class RestorePoints:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        snapshots: Snapshots,
        provider: NativeProvider,
        library: ImageLibrary,
        admission: Admission,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._records = Catalog(store, RestorePointRecord)
        self._registry = registry
        self._lifecycle = lifecycle
        self._files = provider.points
        self._reserve = settings.disk_reserve
        self._clock = clock
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def recover(self) -> None:
        """At the daemon's start. A backup holds the records, but not the files."""
        self._files.discard_drafts()
        for record in self._records:
            if not self._files.has(record.id):
                self._records.remove(record)
        self._thin_out()

    def forget_all(self) -> None:
        """For a purge."""
        for record in self._records:
            self._records.remove(record)
        self._files.discard("*")

    async def save(self, entry: Entry) -> None:
        """Of each writable host directory of the sandbox. If it raises, the agent does not start."""
        record = entry.record
        for mount in record.spec.mounts:
            if mount.read_only:
                continue
            hint = "--clone works on a copy instead. Or share less, free some disk, or give a larger --disk."
            async with self._locks[mount.source]:
                point = await self._save(record, mount, "start", record.limits.disk, hint)
                sandboxes = dict(list((point.sandboxes | {record.id: record.name}).items())[-100:])
                self._put(msgspec.structs.replace(point, sandboxes=sandboxes, target=mount.target))
            self._thin_out()

    def select(self, principal: Principal) -> list[RestorePointInfo]:
        """They are of the host's own directories, which no key may reach."""
        return [] if principal.key else [_describe(each) for each in self._records.of(principal.workspace)]

    async def delete(self, principal: Principal, point_id: str) -> None:
        async with self._holding(principal, point_id) as point:
            self._remove(point)

    async def diff(self, principal: Principal, point_id: str, paths: tuple[str, ...]) -> list[Change]:
        async with self._holding(principal, point_id) as point:
            return await self._files.diff(point.directory, point.id, _relative(point, paths))

    async def patch(self, principal: Principal, point_id: str, paths: tuple[str, ...]) -> str:
        async with self._holding(principal, point_id) as point:
            return await self._files.patch(point.directory, point.id, _relative(point, paths))

    async def restore(self, principal: Principal, point_id: str, request: RestoreRequest) -> Restored:
        async with self._holding(principal, point_id) as point, self.held_still(point.directory):
            paths, undo, is_wasted = _relative(point, request.paths), None, False
            if not os.path.lexists(point.directory):
                raise PathNotFoundError(
                    f"{point.directory} is gone.", "Make it again, empty, and repeat this."
                )
            if request.save_first:
                hint = "--no-undo restores without one."
                undo = await self._save(point, Mount(point.directory, point.target), "restore", None, hint)
                self._put(undo)
            try:
                outcome = await self._files.restore(
                    point.directory, point.id, undo.id if undo else None, paths
                )
                is_wasted = not outcome.undone and set(outcome.failed.values()) <= {PROTECTED}
            except NotFoundError:
                is_wasted = True
                raise
            finally:
                if undo and is_wasted:  # It would push out the one that undoes a real restore.
                    self._remove(undo)
        self._thin_out()
        return msgspec.structs.replace(outcome, undo=undo.id if undo and not is_wasted else None)

    async def _save(
        self, whose: Record, mount: Mount, before: Occasion, limit: int | None, hint: str
    ) -> RestorePointRecord:
        """A new one, or the last if nothing has changed since. The caller stores it."""
        # After a restore the directory is like a start's point, and not like the one that was saved last.
        earlier = [point for point in self._of(mount.source) if point.before in ("start", before)]
        base, point_id = earlier[-1] if earlier else None, new_id("rp")
        try:
            saved = await self._files.save(
                mount.source,
                point_id,
                base.id if base else None,
                limit,
                self._reserve,
                unless_same=before == "start",
            )
        except (CrannogError, OSError) as error:
            cause = from_os_error(error) if isinstance(error, OSError) else error
            # A session takes a full disk for something that passes, and would save again and again.
            kind = FileError if isinstance(cause, DiskFullError) else type(cause)
            raise kind(f"No restore point of {mount.source} can be saved. {cause.message}", hint) from None
        if not saved:
            assert base
            return msgspec.structs.replace(base, created_at=self._clock())
        return RestorePointRecord(
            id=point_id,
            workspace=whose.workspace,
            owner=whose.owner,
            node=NODE,
            name=point_id,
            created_at=self._clock(),
            directory=mount.source,
            target=mount.target,
            before=before,
            sandboxes={},
            **msgspec.structs.asdict(saved),
        )

    @contextlib.asynccontextmanager
    async def _holding(self, principal: Principal, point_id: str) -> AsyncIterator[RestorePointRecord]:
        async with self._locks[self._find(principal, point_id).directory]:
            yield self._find(principal, point_id)

    @contextlib.asynccontextmanager
    async def held_still(self, *directories: str, but: str | None = None) -> AsyncIterator[None]:
        """Every sandbox that can write there. They are taken in one order, or restores could deadlock."""
        async with contextlib.AsyncExitStack() as held:
            for entry in sorted(self._registry, key=lambda entry: entry.id):
                overlaps = any(can_write_in(mount, directories) for mount in entry.record.spec.mounts)
                if overlaps and entry.id != but and entry.record.status in ("running", "paused"):
                    await held.enter_async_context(self._lifecycle.held_still(entry))
            yield

    def _find(self, principal: Principal, point_id: str) -> RestorePointRecord:
        if principal.key or not (point := self._records.get(principal.workspace, point_id)):
            raise NotFoundError(
                f"There is no restore point {point_id!r}.", "`crannog restore ls` lists them."
            )
        return point

    def _of(self, directory: str) -> list[RestorePointRecord]:
        points = (point for point in self._records if point.directory == directory)
        return sorted(points, key=lambda point: point.created_at)

    def _put(self, point: RestorePointRecord) -> None:
        self._records.put(point)
        self._registry.make_durable()

    def _remove(self, point: RestorePointRecord) -> None:
        self._records.remove(point)
        self._files.discard(point.id)

    def _thin_out(self) -> None:
        sandbox_ids = {entry.id for entry in self._registry if not entry.is_over}
        for directory in {point.directory for point in self._records}:
            if not self._locks[directory].locked():
                for point in outdated(self._of(directory), self._clock(), sandbox_ids):
                    self._remove(point)


def _relative(point: RestorePointRecord, paths: tuple[str, ...]) -> list[str]:
    places = [PurePath(os.path.normpath(os.path.join(point.directory, path))) for path in paths]
    for place in places:
        if not place.is_relative_to(point.directory):
            raise InvalidRequestError(f"{place} is outside {point.directory}, which the restore point is of.")
    return [str(place.relative_to(point.directory)) for place in places]


def _describe(point: RestorePointRecord) -> RestorePointInfo:
    fields = {name: getattr(point, name) for name in RestorePointInfo.__struct_fields__}
    fields["created_at"] = datetime.fromtimestamp(point.created_at, UTC)
    return RestorePointInfo(**fields)
