"""Runs a recipe once, in a sandbox of its own, and keeps the result as a snapshot."""

import asyncio
import contextlib
import hashlib
import shlex
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from crannog.control.errands import MAX_OUTPUT, Errands
from crannog.control.lifecycle import Lifecycle
from crannog.control.names import new_id
from crannog.control.network_log import NetworkLog
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import workspace_itself
from crannog.control.registry import Entry, Registry
from crannog.control.setup_failure import SetupFailure
from crannog.control.snapshots import Snapshots
from crannog.model import codec
from crannog.model.errors import SandboxNotRunningError, SnapshotNotFoundError
from crannog.model.network import allow_command
from crannog.model.rootfs import RootFileSystem
from crannog.store.records import SandboxRecord, Setup, SnapshotRecord

_Key = tuple[str, Setup, str]  # With the workspace before it, and the node after.


class Recipe(NamedTuple):
    """`subject` says whose it is, and `definition` is a digest of all that decides the result."""

    subject: str
    definition: str
    label: str  # How its snapshot's name starts.
    builder: SandboxRecord
    make: Callable[[Entry], Awaitable[None]]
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
        self._builds: dict[_Key, asyncio.Task[None]] = {}

    async def result(self, recipe: Recipe, base: RootFileSystem) -> RootFileSystem:
        """`base` after the recipe. All who ask meanwhile share one run, which goes on if they leave."""
        recipe.builder.rootfs = base
        setup = Setup(recipe.subject, recipe.definition, digest(base))
        workspace, _, node = key = recipe.builder.workspace, setup, recipe.builder.node
        while True:
            for kept in self._kept(workspace, recipe.subject):
                if (kept.setup, kept.node) == (setup, node):
                    if await self._fleet.get(node).holds(kept.rootfs.layers[:1]) and kept in self._kept(
                        workspace, recipe.subject
                    ):
                        return kept.rootfs
                    with contextlib.suppress(SnapshotNotFoundError):  # Its runner has a new disk.
                        self._snapshots.delete(workspace_itself(workspace), kept.id)
            if key not in self._builds:
                self._builds[key] = self._lifecycle.in_background(self._build(recipe, setup))
                self._builds[key].add_done_callback(lambda done: self._end(key, done))
            build = self._builds[key]
            await asyncio.wait([build])
            if not build.cancelled():
                build.result()
            elif self._lifecycle.closing:
                raise SandboxNotRunningError("The daemon is stopping.")

    async def forget(self, workspace: str, subject: str) -> None:
        """The next sandbox runs it again. A run that is under way starts over."""
        builds = [
            task for key, task in self._builds.items() if (key[0], key[1].profile) == (workspace, subject)
        ]
        for kept in self._kept(workspace, subject):
            self._snapshots.delete(workspace_itself(workspace), kept.id)
        await _cancel(builds)

    async def close(self) -> None:
        await _cancel(list(self._builds.values()))

    async def run_steps(
        self,
        entry: Entry,
        what: str,
        steps: dict[str, str | list[str]] | list[str | list[str]],
        seconds: float,
        rule_scope: tuple[str, ...] = (),
        **details: object,
    ) -> None:
        """A step in a mapping is shown by its key. `rule_scope` is where a missing network rule belongs."""
        log, deadline = "", time.monotonic() + seconds
        named = steps.items() if isinstance(steps, dict) else [(_shown(step), step) for step in steps]
        for shown, step in named:
            timeout = seconds and max(deadline - time.monotonic(), 0.001)
            # With -e, a step of several lines fails at the first that does.
            command = f"set -e\n{step}" if isinstance(step, str) else step
            outcome = await self._errands.run(entry, command, timeout, **details)
            log = f"{log}$ {shown}\n{outcome.output}"[-MAX_OUTPUT:]
            if outcome.failure:
                raise SetupFailure(
                    f"{what} {outcome.failure}", log, await self._about_blocks(entry, rule_scope)
                )

    def _end(self, key: _Key, build: asyncio.Task[None]) -> None:
        del self._builds[key]
        if not build.cancelled():
            build.exception()  # Nobody may be waiting for it any more.

    def _kept(self, workspace: str, subject: str) -> list[SnapshotRecord]:
        records = self._snapshots.of(workspace_itself(workspace))
        return [record for record in records if record.setup and record.setup.profile == subject]

    def _outdated_by(self, recipe: Recipe) -> list[SnapshotRecord]:
        return [
            kept
            for kept in self._kept(recipe.builder.workspace, recipe.subject)
            if (kept.image, kept.node) == (recipe.builder.image, recipe.builder.node)
            or (kept.setup and kept.setup.definition != recipe.definition)
        ]

    async def _build(self, recipe: Recipe, setup: Setup) -> None:
        builder = recipe.builder
        principal = workspace_itself(builder.workspace)
        entry = self._registry.add(builder)
        try:
            await self._lifecycle.create(entry)
            await recipe.make(entry)
            await self._lifecycle.hibernate(entry)  # So that what it left running writes out its files.
            async with self._snapshots.captured(entry) as (rootfs, size):
                outdated = self._outdated_by(recipe) if recipe.is_current() else []
                self._snapshots.add(
                    principal,
                    new_id(recipe.label[:46]),
                    builder.node,
                    None,
                    builder.image,
                    rootfs,
                    size,
                    setup,
                )
                for kept in outdated:
                    self._snapshots.delete(principal, kept.id)
        finally:
            self._lifecycle.in_background(self._lifecycle.destroy(entry))

    async def _about_blocks(self, entry: Entry, rule_scope: tuple[str, ...]) -> str:
        events = await self._network_log.events_of(entry)
        missing = list(dict.fromkeys(rule for event in events for rule in event.missing))[-5:]
        command = allow_command(missing, *rule_scope)
        return f"It was refused the network; to allow that: {command}" if missing else ""


def _shown(step: str | list[str]) -> str:
    return step if isinstance(step, str) else shlex.join(step)


async def _cancel(builds: list[asyncio.Task[None]]) -> None:
    for build in builds:
        build.cancel()
    await asyncio.gather(*builds, return_exceptions=True)


def digest(*ingredients: object) -> str:
    return hashlib.sha256(codec.encode(ingredients)).hexdigest()[:24]
