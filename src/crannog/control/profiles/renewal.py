"""Moves a piece of work onto its profile's new version, with its files."""

import asyncio

import msgspec

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import new_id
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.sandboxes.blueprints import FROM_PROFILE, Blueprints
from crannog.control.sandboxes.provisioning import Provisioning
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model.errors import CrannogError, SandboxFailedError
from crannog.model.rootfs import RootFileSystem
from crannog.store.records import SandboxRecord


class _Activity(msgspec.Struct):
    foreground: bool = False
    terminal_bytes: int = 0


class Renewal:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        profiles: Profiles,
        blueprints: Blueprints,
        provisioning: Provisioning,
        snapshots: Snapshots,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._profiles = profiles
        self._blueprints = blueprints
        self._provisioning = provisioning
        self._snapshots = snapshots

    async def catch_up(self, entry: Entry) -> None:
        """Before a use. It leaves a busy sandbox as it is, and a renewed one hibernated."""
        record = entry.record
        if not record.spec.key or record.spec.snapshot or record.status not in ("running", "paused"):
            return
        if not entry.renewal or entry.renewal.done():
            profile = self._profiles.get(record.workspace, record.profile)
            if not profile or profile.recipe in (record.recipe, entry.failed_recipe):
                return
            entry.renewal = self._lifecycle.in_background(self._renew(entry, profile))
        await asyncio.shield(entry.renewal)

    async def _renew(self, entry: Entry, profile: Profile) -> None:
        record = entry.record
        if record.status == "running" and await self._is_busy(entry):
            return
        successor = self._blueprints.draft(
            Principal(record.workspace, record.owner), record.spec, profile, node := self._fleet.of(record)
        )
        successor.outfit = record.outfit
        try:
            node.require("renewal")
            rootfs = await self._provisioning.files_for(successor, profile)
            with self._snapshots.layers.pinning(*rootfs.layers):
                await self._lifecycle.rebuild(
                    entry, lambda: self._is_busy(entry), lambda: self._swap(entry, successor, rootfs)
                )
        except CrannogError as error:
            if entry.record.recipe == profile.recipe or entry.is_over:
                raise
            entry.failed_recipe = profile.recipe
            hint = f"{record.name} stays on version {record.profile_version} of its profile, and can be used."
            raise SandboxFailedError(error.message, f"{hint} {error.hint}".strip()) from None

    async def _is_busy(self, entry: Entry) -> bool:
        activity = await self._lifecycle.ask(entry, "activity", _Activity)
        is_in_use = entry.transfers or entry.cells
        return bool(is_in_use or not activity or activity.foreground or activity.terminal_bytes)

    async def _swap(self, entry: Entry, successor: SandboxRecord, rootfs: RootFileSystem) -> None:
        """The snapshot is on disk before the record changes, and the record before any file does."""
        record = entry.record
        async with self._snapshots.layers.captured_at_rest(entry) as (before, size):
            name = new_id(f"{record.name[:40]}-v{record.profile_version}")
            self._snapshots.add(
                Principal(record.workspace, record.owner),
                name,
                record.node,
                record.name,
                record.image,
                before,
                size,
                provider=record.provider,
            )
            await self._snapshots.sync()
            changes = {field: getattr(successor, field) for field in FROM_PROFILE}
            self._registry.update(entry, rootfs=rootfs, carry_from=before, **changes)
            self._registry.make_durable()
