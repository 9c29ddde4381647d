"""Runs a recipe once, in a sandbox of its own, and keeps the result as a snapshot."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple

import msgspec

from crannog.control.grants.network_log import NetworkLog
from crannog.control.guests.errands import Errands
from crannog.control.guests.script import Script, StepFailure
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import new_id
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import workspace_itself
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model import codec
from crannog.model.errors import SandboxNotRunningError, SnapshotNotFoundError
from crannog.model.network import allow_command
from crannog.model.rootfs import RootFileSystem
from crannog.model.tasks import SharedTasks, cancel_all
from crannog.store.records import SandboxRecord, Setup, SnapshotRecord

_Key = tuple[str, Setup, str]  # With the workspace before it, and the node after.


class Recipe(NamedTuple):
    """`subject` says whose it is, and `definition` is a digest of all that decides the result."""

    subject: str
    definition: str
    label: str  # How its snapshot's name starts.
    builder: SandboxRecord
    make: Callable[[Entry], Awaitable[dict[str, Any] | None]]  # It may give changes to the files' defaults.
    is_current: Callable[[], bool]  # If it is no longer, its result replaces no other.


class Builds:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        snapshots: Snapshots,
        errands: Errands,
        network_log: NetworkLog,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._snapshots = snapshots
        self._errands = errands
        self._network_log = network_log
        self._builds: SharedTasks[_Key, None] = SharedTasks()

    async def result(self, recipe: Recipe, base: RootFileSystem) -> RootFileSystem:
        """`base` after the recipe. All who ask meanwhile share one run, which goes on if they leave."""
        key = recipe.builder.workspace, _setup_of(recipe, base), recipe.builder.node
        while True:
            if found := await self.find(recipe, base):
                return found
            build = self._builds.join(key, lambda: self._lifecycle.in_background(self._build(recipe, base)))
            await asyncio.wait([build])
            if not build.cancelled():
                build.result()
            elif self._lifecycle.closing:
                raise SandboxNotRunningError("The daemon is stopping.")

    async def find(self, recipe: Recipe, base: RootFileSystem) -> RootFileSystem | None:
        workspace, node = recipe.builder.workspace, recipe.builder.node
        for kept in self._kept(workspace, recipe.subject):
            if (kept.setup, kept.node) == (_setup_of(recipe, base), node):
                is_there = await self._fleet.get(node).holds(kept.rootfs.layers[:1])
                if is_there and kept in self._kept(workspace, recipe.subject):
                    return kept.rootfs
                with contextlib.suppress(SnapshotNotFoundError):  # Its runner has a new disk.
                    self._snapshots.delete(workspace_itself(workspace), kept.id)
        return None

    @contextlib.asynccontextmanager
    async def made(self, recipe: Recipe, start: RootFileSystem) -> AsyncIterator[RootFileSystem]:
        """`start` after a new run of the recipe. The files go after the block, unless it keeps them."""
        async with self.running(recipe.builder, start) as entry:
            defaults = await recipe.make(entry)
            await self._lifecycle.hibernate(entry)  # So that what it left running writes out its files.
            async with self._snapshots.layers.captured(entry) as (rootfs, _):
                yield msgspec.structs.replace(rootfs, **defaults or {})

    @contextlib.asynccontextmanager
    async def running(self, builder: SandboxRecord, rootfs: RootFileSystem) -> AsyncIterator[Entry]:
        builder.rootfs = rootfs
        entry = self._registry.add(builder)
        try:
            await self._lifecycle.create(entry)
            yield entry
        finally:
            self._lifecycle.in_background(self._lifecycle.destroy(entry))

    def keep(self, recipe: Recipe, base: RootFileSystem, rootfs: RootFileSystem) -> None:
        builder, principal = recipe.builder, workspace_itself(recipe.builder.workspace)
        outdated = self._outdated_by(recipe)
        name, size = new_id(recipe.label[:46]), rootfs.sizes[rootfs.layers[0]]
        self._snapshots.add(
            principal, name, builder.node, None, builder.image, rootfs, size, _setup_of(recipe, base)
        )
        for kept in outdated:
            self._snapshots.delete(principal, kept.id)

    async def forget(self, workspace: str, subject: str, instead: Callable[[], None] | None = None) -> None:
        """The next sandbox runs it again, unless `instead` keeps a result. A run under way starts over."""
        builds = [
            task for key, task in self._builds.items() if (key[0], key[1].profile) == (workspace, subject)
        ]
        for kept in self._kept(workspace, subject):
            self._snapshots.delete(workspace_itself(workspace), kept.id)
        if instead:
            instead()
        await cancel_all(builds)

    async def close(self) -> None:
        await cancel_all(self._builds.values())

    async def run_steps(
        self,
        entry: Entry,
        what: str,
        steps: dict[str, str],
        seconds: float,
        **details: Any,
    ) -> None:
        """Each is shown by its key."""
        async with self.script(entry, what, seconds) as script:
            for shown, step in steps.items():
                script.show(shown)
                await script.run(step, **details)

    @contextlib.asynccontextmanager
    async def script(
        self, entry: Entry, what: str, seconds: float, rule_scope: tuple[str, ...] = ()
    ) -> AsyncIterator[Script]:
        """`rule_scope` is where a missing network rule belongs."""
        script = Script(self._errands, entry, seconds)
        try:
            yield script
        except StepFailure as failure:
            hint = await self._about_blocks(entry, rule_scope)
            raise SetupFailure(f"{what} {failure}", script.log, hint) from failure

    def _kept(self, workspace: str, subject: str) -> list[SnapshotRecord]:
        records = self._snapshots.of(workspace_itself(workspace))
        return [record for record in records if record.setup and record.setup.profile == subject]

    def _outdated_by(self, recipe: Recipe) -> list[SnapshotRecord]:
        return (
            [
                kept
                for kept in self._kept(recipe.builder.workspace, recipe.subject)
                if (kept.image, kept.node) == (recipe.builder.image, recipe.builder.node)
                or (kept.setup and kept.setup.definition != recipe.definition)
            ]
            if recipe.is_current()
            else []
        )

    async def _build(self, recipe: Recipe, base: RootFileSystem) -> None:
        async with self.made(recipe, base) as rootfs:
            self.keep(recipe, base, rootfs)

    async def _about_blocks(self, entry: Entry, rule_scope: tuple[str, ...]) -> str:
        events = await self._network_log.events_of(entry)
        missing = list(dict.fromkeys(rule for event in events for rule in event.missing))[-5:]
        command = allow_command(missing, *rule_scope)
        return f"It was refused the network; to allow that: {command}" if missing else ""


def _setup_of(recipe: Recipe, base: RootFileSystem) -> Setup:
    return Setup(recipe.subject, recipe.definition, digest(base))


def digest(*ingredients: object) -> str:
    return hashlib.sha256(codec.encode(ingredients)).hexdigest()[:24]
