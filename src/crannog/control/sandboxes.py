"""Creating, finding and deleting sandboxes."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from crannog.control import transitions
from crannog.control.images import Images
from crannog.control.keeper import Keeper
from crannog.control.lifecycle import INTERRUPTED, Lifecycle
from crannog.control.names import NODE, check_name, new_id
from crannog.control.ports import describe_port
from crannog.control.principal import Principal
from crannog.control.registry import Entry, Registry
from crannog.control.snapshots import Snapshots
from crannog.gateway.rules import check_policy
from crannog.images.library import HOST_IMAGE, ImageLibrary
from crannog.model.commands import check_environment
from crannog.model.errors import ConflictError, InvalidRequestError
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import SandboxFilter, SandboxInfo, SandboxSpec
from crannog.model.sizes import limits_of
from crannog.providers.base import Provider
from crannog.store.records import SandboxRecord

PROFILES = ("default",)


class Sandboxes:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        keeper: Keeper,
        snapshots: Snapshots,
        provider: Provider,
        images: Images,
        library: ImageLibrary,
        default_ttl: float,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._keeper = keeper
        self._snapshots = snapshots
        self._provider = provider
        self._images = images
        self._library = library
        self._default_ttl = default_ttl
        self._clock = clock

    async def create(self, principal: Principal, spec: SandboxSpec, request_id: str | None) -> SandboxInfo:
        """A repeated `request_id`, or the `key` of a sandbox that exists, gives that sandbox."""
        entry = self._registry.holder(principal.workspace, "request_id", request_id)
        if (
            entry and entry.record.failure == INTERRUPTED
        ):  # Nothing of it was ever used, so the retry starts over.
            entry = None
        if not entry:
            entry = self._registry.holder(principal.workspace, "key", spec.key)
            if not entry or entry.is_over:
                entry = self._begin(principal, *self._checked(principal, spec), request_id)
        return await self._created(entry)

    async def fork(self, principal: Principal, reference: str, count: int) -> list[SandboxInfo]:
        """All of them, or none."""
        parent = self._registry.find(principal, reference)
        spec, record = parent.record.spec, parent.record
        mounts = tuple(mount for mount in spec.mounts if mount.read_only)
        term = {"ttl": None if record.ttl_is_default else record.ttl, "on_timeout": record.on_timeout}
        spec = msgspec.structs.replace(spec, name=None, key=None, snapshot=None, mounts=mounts, **term)
        forks: list[Entry] = []
        try:
            async with self._snapshots.captured(parent, with_shared=True) as (rootfs, _):
                forks.extend(self._begin(principal, spec, rootfs, None) for _ in range(count))
            return await asyncio.gather(*map(self._created, forks))
        except BaseException:
            await asyncio.gather(*map(self._lifecycle.destroy, forks))
            raise

    async def get(self, principal: Principal, reference: str) -> SandboxInfo:
        entry = self._registry.find(principal, reference)
        await self._keeper.refresh(entry)
        return describe(entry)

    def select(self, principal: Principal, wanted: SandboxFilter) -> list[SandboxInfo]:
        return [describe(entry) for entry in self._registry if matches(entry.record, principal, wanted)]

    async def delete(self, principal: Principal, reference: str) -> None:
        await self._lifecycle.destroy(self._registry.find(principal, reference))

    async def _created(self, entry: Entry) -> SandboxInfo:
        if creation := entry.creation:
            if not creation.done():
                await asyncio.wait([creation])
            if not creation.cancelled():
                creation.result()
        if entry.record.status == "creating":  # It was cancelled by a delete, which comes next.
            async with entry.lock:
                pass
        if entry.is_over or entry.record.status == "creating":
            raise transitions.not_usable(entry.record)
        return describe(entry)

    def _checked(self, principal: Principal, spec: SandboxSpec) -> tuple[SandboxSpec, RootFileSystem | None]:
        known_values = {"profile": PROFILES, "provider": (self._provider.name,)}
        for what, known in known_values.items():
            if getattr(spec, what) not in known:
                raise InvalidRequestError(
                    f"There is no {what} {getattr(spec, what)!r}.", f"Use {', '.join(known)}."
                )
        if spec.name:
            check_name(spec.name)
            if (
                holder := self._registry.holder(principal.workspace, "name", spec.name)
            ) and not holder.is_over:
                raise ConflictError(
                    f"There is a sandbox named {spec.name} already.", f"`crannog rm {spec.name}` removes it."
                )
        if spec.on_timeout == "delete" and not (self._default_ttl if spec.ttl is None else spec.ttl):
            raise InvalidRequestError(
                "on_timeout is `delete`, but there is no ttl to time out.", "Give a ttl."
            )
        check_environment(spec.env)
        check_policy(spec.network)
        spec = msgspec.structs.replace(spec, mounts=self._provider.check_mounts(spec.mounts))
        if not spec.snapshot:
            self._images.check(principal, spec.image)
            return spec, None
        if spec.image != HOST_IMAGE:
            raise InvalidRequestError("A sandbox starts from an image or from a snapshot, not from both.")
        snapshot = self._snapshots.find(principal, spec.snapshot)
        self._library.check_distribution(snapshot.rootfs.distribution)
        return msgspec.structs.replace(spec, image=snapshot.image, snapshot=snapshot.name), snapshot.rootfs

    def _begin(
        self, principal: Principal, spec: SandboxSpec, rootfs: RootFileSystem | None, request_id: str | None
    ) -> Entry:
        sandbox_id, now = new_id("sb"), self._clock()
        record = SandboxRecord(
            id=sandbox_id,
            workspace=principal.workspace,
            owner=principal.member,
            node=NODE,
            name=spec.name or sandbox_id,
            request_id=request_id,
            spec=spec,
            limits=limits_of(spec.size),
            rootfs=rootfs,
            created_at=now,
            changed_at=now,
            used_at=now,
            active_at=now,
            ttl=self._default_ttl if spec.ttl is None else spec.ttl,
            ttl_is_default=spec.ttl is None,
            on_timeout=spec.on_timeout,
        )
        entry = self._registry.add(record)
        entry.creation = self._lifecycle.in_background(self._lifecycle.create(entry))
        return entry


def describe(entry: Entry) -> SandboxInfo:
    record, spec = entry.record, entry.record.spec
    return SandboxInfo(
        id=record.id,
        name=record.name,
        status=record.status,
        kept=record.kept,
        provider=spec.provider,
        profile=spec.profile,
        image=spec.image,
        size=record.limits,
        mounts=spec.mounts,
        network=spec.network,
        key=spec.key,
        used_by=spec.used_by,
        workspace=record.workspace,
        owner=record.owner,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        failure=record.failure,
        snapshot=spec.snapshot,
        branch=record.branch,
        last_active_at=datetime.fromtimestamp(record.active_at, UTC),
        expires_at=None if record.expires_at is None else datetime.fromtimestamp(record.expires_at, UTC),
        on_timeout=record.on_timeout,
        ports=tuple(describe_port(*pair) for pair in record.ports),
        generation=record.generation,
    )


def matches(record: SandboxRecord, principal: Principal, wanted: SandboxFilter) -> bool:
    labels = record.spec.used_by
    return (
        record.workspace == principal.workspace
        and (not wanted.status or record.status in wanted.status)
        and wanted.profile in (None, record.spec.profile)
        and all(
            labels.get(name) == value if equals else name in labels
            for name, equals, value in (label.partition("=") for label in wanted.label)
        )
    )
