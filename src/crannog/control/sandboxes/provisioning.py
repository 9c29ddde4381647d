"""Takes a sandbox from its record to being ready: image, setup, the branch's tip, and services."""

from crannog.control.agents.installs import Installs, home_of, needs_install, with_agent
from crannog.control.guests.errands import Errands
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.profiles.services import Services
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.profiles.setup_steps import GIT_ENV
from crannog.control.profiles.setups import Setups
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshot_copies import SnapshotCopies
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import WORKSPACE_DIRECTORY
from crannog.store.records import SandboxRecord

_FETCH_SECONDS = 600
# What the setup changed in tracked files is kept, unless the new commits change the same. A tag has no tip.
_FETCH = """git symbolic-ref -q HEAD >/dev/null || exit 0
git fetch -q origin || exit
git rev-parse -q --verify '@{upstream}' >/dev/null || exit 0
git reset -q --keep '@{upstream}' 2>/dev/null || git reset -q --hard '@{upstream}'"""


class Provisioning:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        profiles: Profiles,
        fleet: Fleet,
        setups: Setups,
        installs: Installs,
        snapshots: Snapshots,
        copies: SnapshotCopies,
        services: Services,
        errands: Errands,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._profiles = profiles
        self._fleet = fleet
        self._setups = setups
        self._installs = installs
        self._snapshots = snapshots
        self._copies = copies
        self._services = services
        self._errands = errands

    def begin(self, record: SandboxRecord, base: RootFileSystem | None = None) -> Entry:
        """`base` is its image, where the caller has resolved that."""
        profile = self._profile_of(record)
        fetches = self._fetches(record, profile) and record.role == "user"
        entry = self._registry.add(record)

        async def finish() -> None:
            if fetches:
                await self._fetch(entry)
            await self._services.start(entry)

        async def create() -> None:
            with self._snapshots.layers.pinning(*filter(None, [record.memory_from])):
                await self._lifecycle.create(
                    entry,
                    lambda: self.files_for(record, profile, base),
                    finish if fetches or record.services else None,
                )

        entry.creation = self._lifecycle.in_background(create())
        return entry

    def claim(self, member: Entry, record: SandboxRecord) -> Entry:
        """Makes a pool's member the sandbox that `record` describes, in one write."""
        fetches = bool(self._profile_of(record).spec.repository)
        self._registry.reassign(member, record, is_ready=not fetches)
        finish = (lambda: self._fetch(member)) if fetches else None
        member.creation = self._lifecycle.in_background(self._lifecycle.hand_out(member, finish))
        return member

    async def files_for(
        self, record: SandboxRecord, profile: Profile, base: RootFileSystem | None = None
    ) -> RootFileSystem:
        """Its snapshot's, or else its image after the setup; with its agent on top."""
        files, outfit = record.rootfs, record.outfit
        node = self._fleet.of(record)
        if record.copy_of:
            files = await self._copies.on(node, record.copy_of)
        has_agent = not (outfit and needs_install(outfit)) or (
            files and outfit and home_of(outfit) in files.agents
        )
        if files and has_agent:
            return files
        with self._snapshots.layers.pinning(*(files.layers if files else ())):
            base = base or await node.resolve(Principal(record.workspace, record.owner), record.image)
            agent = None if has_agent else await self._installs.layer(record, base, node)
            with self._snapshots.layers.pinning(*(agent.layers if agent else ())):
                files = files or await self._setups.applied(
                    record.workspace, profile, record.image, base, node
                )
        return with_agent(files, agent) if agent else files

    def _profile_of(self, record: SandboxRecord) -> Profile:
        return self._profiles.find(Principal(record.workspace, record.owner), record.profile)

    def _fetches(self, record: SandboxRecord, profile: Profile) -> bool:
        """Not into a snapshot's or a fork's files, or a host directory: those hold someone's work."""
        return bool(profile.spec.repository and not record.rootfs and not record.spec.mounts)

    async def _fetch(self, entry: Entry) -> None:
        command = ["sh", "-c", _FETCH]
        outcome = await self._errands.run(
            entry, command, _FETCH_SECONDS, cwd=WORKSPACE_DIRECTORY, env=GIT_ENV
        )
        if outcome.failure:
            raise SetupFailure(f"Fetching the branch's tip {outcome.failure}", outcome.output)
