"""Runs a profile's setup once, in a sandbox of its own, and keeps the result as a snapshot."""

import asyncio
import hashlib
import shlex
import time

from crannog.control.blueprints import Blueprints
from crannog.control.environments import Environments
from crannog.control.errands import MAX_OUTPUT, Errands
from crannog.control.lifecycle import Lifecycle
from crannog.control.names import new_id
from crannog.control.network_log import NetworkLog
from crannog.control.principal import workspace_itself
from crannog.control.profiles import Profile
from crannog.control.registry import Entry, Registry
from crannog.control.setup_failure import SetupFailure
from crannog.control.snapshots import Snapshots
from crannog.model import codec
from crannog.model.errors import SandboxNotRunningError
from crannog.model.network import allow_command
from crannog.model.profiles import ProfileSpec
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import WORKSPACE_DIRECTORY, SandboxSpec
from crannog.store.records import Setup, SnapshotRecord

GIT_ENV = {"GIT_TERMINAL_PROMPT": "0"}

_Key = tuple[str, Setup]


class Setups:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        blueprints: Blueprints,
        snapshots: Snapshots,
        environments: Environments,
        errands: Errands,
        network_log: NetworkLog,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._blueprints = blueprints
        self._snapshots = snapshots
        self._environments = environments
        self._errands = errands
        self._network_log = network_log
        self._builds: dict[_Key, asyncio.Task[RootFileSystem]] = {}

    async def applied(
        self, workspace: str, profile: Profile, image: str, base: RootFileSystem
    ) -> RootFileSystem:
        """`base` after the setup. All who ask meanwhile share one run, which goes on if they leave."""
        spec = profile.spec
        if not (spec.setup or spec.repository):
            return base
        environment = self._environments.get(workspace, spec.environment or "")
        variables = environment and (environment.variables, environment.secrets)
        definition = _digest(spec.setup, spec.repository, spec.branch, spec.env, spec.secrets, variables)
        key = workspace, Setup(profile.name, definition, _digest(base))
        while True:
            for kept in self._kept(workspace, profile.name):
                if kept.setup == key[1]:
                    return kept.rootfs
            if key not in self._builds:
                self._builds[key] = self._lifecycle.in_background(self._build(key, profile, image, base))
                self._builds[key].add_done_callback(lambda done: self._end(key, done))
            build = self._builds[key]
            await asyncio.wait([build])
            if not build.cancelled():
                build.result()
            elif self._lifecycle.closing:
                raise SandboxNotRunningError("The daemon is stopping.")

    async def forget(self, workspace: str, profile: str) -> None:
        """The next sandbox runs it again. A run that is under way starts over."""
        builds = [
            task for key, task in self._builds.items() if (key[0], key[1].profile) == (workspace, profile)
        ]
        for kept in self._kept(workspace, profile):
            self._snapshots.delete(workspace_itself(workspace), kept.id)
        await _cancel(builds)

    async def close(self) -> None:
        await _cancel(list(self._builds.values()))

    def _end(self, key: _Key, build: asyncio.Task[RootFileSystem]) -> None:
        del self._builds[key]
        if not build.cancelled():
            build.exception()  # Nobody may be waiting for it any more.

    def _kept(self, workspace: str, profile: str) -> list[SnapshotRecord]:
        records = self._snapshots.of(workspace_itself(workspace))
        return [record for record in records if record.setup and record.setup.profile == profile]

    async def _build(self, key: _Key, profile: Profile, image: str, base: RootFileSystem) -> RootFileSystem:
        principal, setup = workspace_itself(key[0]), key[1]
        record = self._blueprints.draft(principal, SandboxSpec(image=image), profile, "builder")
        record.name, record.rootfs = f"setup of {profile.name}", base
        entry = self._registry.add(record)
        try:
            await self._lifecycle.create(entry)
            await self._run_steps(entry, profile.spec)
            await self._lifecycle.hibernate(entry)  # So that what it left running writes out its files.
            async with self._snapshots.captured(entry) as (rootfs, size):
                outdated = [
                    kept
                    for kept in self._kept(principal.workspace, profile.name)
                    if kept.image == image or (kept.setup and kept.setup.definition != setup.definition)
                ]
                name = new_id(f"setup-{profile.name[:40]}")
                self._snapshots.add(principal, name, None, image, rootfs, size, setup)
                for kept in outdated:
                    self._snapshots.delete(principal, kept.id)
            return rootfs
        finally:
            self._lifecycle.in_background(self._lifecycle.destroy(entry))

    async def _run_steps(self, entry: Entry, spec: ProfileSpec) -> None:
        log, deadline = "", time.monotonic() + spec.setup_timeout
        branch = ["--branch", spec.branch] if spec.branch else []
        clone = (
            [["git", "clone", *branch, "--", spec.repository, WORKSPACE_DIRECTORY]] if spec.repository else []
        )
        for step in (*clone, *spec.setup):
            shown = step if isinstance(step, str) else shlex.join(step)
            timeout = spec.setup_timeout and max(deadline - time.monotonic(), 0.001)
            # With -e, a step of several lines fails at the first that does.
            command = f"set -e\n{step}" if isinstance(step, str) else step
            outcome = await self._errands.run(entry, command, timeout, env=GIT_ENV)
            log = f"{log}$ {shown}\n{outcome.output}"[-MAX_OUTPUT:]
            if outcome.failure:
                problem = f"The setup of the profile {entry.record.profile} {outcome.failure}"
                raise SetupFailure(problem, log, await self._about_blocks(entry))

    async def _about_blocks(self, entry: Entry) -> str:
        events = await self._network_log.events_of(entry)
        missing = list(dict.fromkeys(rule for event in events for rule in event.missing))[-5:]
        command = allow_command(missing, "--profile", entry.record.profile)
        return f"It was refused the network; to allow that: {command}" if missing else ""


async def _cancel(builds: list[asyncio.Task[RootFileSystem]]) -> None:
    for build in builds:
        build.cancel()
    await asyncio.gather(*builds, return_exceptions=True)


def _digest(*ingredients: object) -> str:
    return hashlib.sha256(codec.encode(ingredients)).hexdigest()[:24]
