"""Creating, finding and deleting sandboxes."""

import asyncio
import contextlib
import functools
import itertools
from datetime import UTC, datetime

from crannog.control.grants.secrets import Secrets
from crannog.control.lifecycle import transitions
from crannog.control.lifecycle.keeper import Keeper
from crannog.control.lifecycle.lifecycle import INTERRUPTED, Lifecycle
from crannog.control.lifecycle.saved_processes import explained
from crannog.control.nodes.fleet import Fleet
from crannog.control.pools.pools import Pools
from crannog.control.ports.ports import describe_ports
from crannog.control.principal import Need, Principal, workspace_itself
from crannog.control.profiles.profiles import Profiles
from crannog.control.profiles.renewal import Renewal
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.resources.quotas import Quotas
from crannog.control.sandboxes import clones
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.provisioning import Provisioning
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model.errors import ConflictError, CrannogError, SandboxFailedError
from crannog.model.sandbox import SandboxFilter, SandboxInfo, SandboxSpec
from crannog.store.records import SandboxRecord


class Sandboxes:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        keeper: Keeper,
        snapshots: Snapshots,
        profiles: Profiles,
        secrets: Secrets,
        blueprints: Blueprints,
        provisioning: Provisioning,
        pools: Pools,
        renewal: Renewal,
        quotas: Quotas,
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._keeper = keeper
        self._snapshots = snapshots
        self._profiles = profiles
        self._secrets = secrets
        self._blueprints = blueprints
        self._provisioning = provisioning
        self._pools = pools
        self._renewal = renewal
        self._quotas = quotas

    async def create(self, principal: Principal, spec: SandboxSpec, request_id: str | None) -> SandboxInfo:
        """A repeated `request_id`, or the `key` of a sandbox that exists, gives that sandbox."""
        earlier = self._registry.holder(principal, "request_id", request_id)
        if earlier and earlier.record.failure == INTERRUPTED:  # Its caller never heard of it.
            await self._lifecycle.destroy(earlier)
        if entry := self._existing(principal, spec, request_id):
            self._lifecycle.require_isolation(entry)
            await self._renewal.catch_up(entry)
            return await self._created(entry)
        record = self._blueprints.checked(principal, spec)
        self._quotas.pace_creates(principal.workspace)
        await self._fleet.of(record).until_online(spec.wait)
        async with self._pools.offer(record) as member:
            if entry := self._existing(principal, spec, request_id):  # It came while a member was sought.
                return await self._created(entry)
            if record.recipe != self._profiles.find(principal, record.profile).recipe:
                record = self._blueprints.checked(principal, spec)
            record.request_id = request_id
            return await self._created(self._begin(record, member))

    async def realise(self, record: SandboxRecord) -> Entry:
        """For a record that has been checked."""
        await self._fleet.of(record).until_online(0)
        self._quotas.pace_creates(record.workspace)
        async with self._pools.offer(record) as member:
            await self._created(entry := self._begin(record, member))
        return entry

    async def fork(
        self, principal: Principal, reference: str, count: int, memory: bool | None = None
    ) -> list[SandboxInfo]:
        """All of them, or none."""
        parent = self._registry.find(principal, reference)
        principal.require("sandbox.use")
        self._lifecycle.require_isolation(parent)
        node = self._fleet.of(parent.record)
        is_live, loss = clones.wants_memory(principal, parent.record, node, memory, is_fork=True)
        self._quotas.admit(principal.workspace, parent.record.limits, count)
        self._quotas.pace_creates(principal.workspace, count)
        forks: list[Entry] = []
        try:
            async with contextlib.AsyncExitStack() as held:
                copied = functools.partial(self._snapshots.layers.copied, parent, with_shared=True)
                try:
                    rootfs, _, image = await held.enter_async_context(copied(memory=is_live))
                except CrannogError as error:
                    if memory or not is_live:
                        raise
                    loss = explained("saved", parent, error)
                    rootfs, _, image = await held.enter_async_context(copied())
                self._quotas.admit(principal.workspace, parent.record.limits, count)
                for _ in range(count):
                    record = self._blueprints.fork_of(principal, parent.record, rootfs)
                    record.processes_lost = loss
                    if image:
                        clones.take_over(record, image)
                    forks.append(self._provisioning.begin(record))
                    self._secrets.hand_down(parent, forks[-1])
                return await asyncio.gather(*map(self._created, forks))
        except BaseException:
            await asyncio.gather(*map(self._lifecycle.destroy, forks))
            raise

    async def get(self, principal: Principal, reference: str) -> SandboxInfo:
        entry = self._registry.find(principal, reference, "read")
        await self._keeper.refresh(entry)
        return describe(entry)

    def select(
        self, principal: Principal, wanted: SandboxFilter, after: str = "", at_most: int | None = None
    ) -> list[SandboxInfo]:
        entries = self._registry.candidates(principal, wanted.status, after)
        found = (entry for entry in entries if matches(entry.record, principal, wanted))
        return [describe(entry) for entry in itertools.islice(found, at_most)]

    def keyed(self, principal: Principal, key: str) -> str | None:
        """The id of the caller's own sandbox with that key, if it runs or is paused."""
        entry = self._registry.holder(principal, "key", key)
        return entry.id if entry and entry.record.status in ("running", "paused") else None

    def record_for(self, principal: Principal, reference: str, need: Need) -> SandboxRecord:
        return self._registry.find(principal, reference, need).record

    def failure_log(self, principal: Principal, reference: str) -> str:
        return self._registry.find(principal, reference).record.failure_log

    async def delete(self, principal: Principal, reference: str) -> None:
        await self._lifecycle.destroy(self._registry.find(principal, reference, "manage"))

    def using_profile(self, principal: Principal, name: str) -> list[str]:
        return [record.name for record in self._present(principal) if record.profile == name]

    def using_environment(self, principal: Principal, name: str) -> list[str]:
        profiles = self._profiles.of(principal.workspace).values()
        return [f"the profile {each.name}" for each in profiles if each.spec.environment == name] + [
            record.name for record in self._present(principal) if record.spec.environment == name
        ]

    def _begin(self, record: SandboxRecord, member: Entry | None) -> Entry:
        if member:  # It counts in the quota already.
            return self._provisioning.claim(member, record)
        self._quotas.admit(record.workspace, record.limits)
        return self._provisioning.begin(record)

    def _present(self, principal: Principal) -> list[SandboxRecord]:
        return [
            entry.record
            for entry in self._registry.of(workspace_itself(principal.workspace))
            if not entry.is_over
        ]

    def _existing(self, principal: Principal, spec: SandboxSpec, request_id: str | None) -> Entry | None:
        """The one that is meant, if there is one. Raises if another has the name."""
        entry = self._registry.holder(principal, "request_id", request_id)
        # Nothing of an interrupted one was ever used, so the retry starts over.
        if entry and entry.record.failure != INTERRUPTED:
            return entry
        if (entry := self._registry.holder(principal, "key", spec.key)) and not entry.is_over:
            return entry
        if (entry := self._registry.holder(principal, "name", spec.name)) and not entry.is_over:
            raise ConflictError(
                f"There is a sandbox named {spec.name} already.", f"`crannog rm {spec.name}` removes it."
            )
        return None

    async def _created(self, entry: Entry) -> SandboxInfo:
        if creation := entry.creation:
            if not creation.done():
                await asyncio.wait([creation])
            if not creation.cancelled():
                if isinstance(error := creation.exception(), SetupFailure):
                    hint = f"`crannog logs {entry.record.name}` has the log. {error.hint}"
                    raise SandboxFailedError(error.message, hint.strip())
                creation.result()
        if entry.record.status == "creating":  # It was cancelled by a delete, which comes next.
            async with entry.lock:
                pass
        if entry.is_over or entry.record.status == "creating":
            raise transitions.not_usable(entry.record)
        return describe(entry)


def describe(entry: Entry) -> SandboxInfo:
    record, spec = entry.record, entry.record.spec
    return SandboxInfo(
        id=record.id,
        name=record.name,
        status=record.status,
        kept=record.kept,
        provider=record.provider,
        profile=record.profile,
        profile_version=record.profile_version,
        image=record.image,
        size=record.limits,
        mounts=spec.mounts,
        network=spec.network,
        environment=spec.environment,
        secrets=spec.secrets,
        key=spec.key,
        used_by=spec.used_by,
        workspace=record.workspace,
        owner=record.owner,
        shared_with=record.shared_with,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        failure=record.failure,
        snapshot=spec.snapshot,
        branch=record.branch,
        last_active_at=datetime.fromtimestamp(record.active_at, UTC),
        expires_at=None if record.expires_at is None else datetime.fromtimestamp(record.expires_at, UTC),
        on_timeout=record.on_timeout,
        ports=describe_ports(record),
        generation=record.generation,
        agent=spec.agent,
        mcp=spec.mcp,
        session=record.session,
        isolation=record.isolation,
        processes_kept=record.processes_kept,
        processes_lost=record.processes_lost,
    )


def matches(record: SandboxRecord, principal: Principal, wanted: SandboxFilter) -> bool:
    labels = record.spec.used_by
    return (
        principal.may("read", record)
        and record.role == "user"
        and (not wanted.status or record.status in wanted.status)
        and wanted.profile in (None, record.profile)
        and all(
            labels.get(name) == value if equals else name in labels
            for name, equals, value in (label.partition("=") for label in wanted.label)
        )
    )
