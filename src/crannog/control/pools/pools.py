"""Keeps ready sandboxes of a profile, and gives each to one caller.

Members do not outlive the daemon, so no pool has to be checked against what changed while it was away.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from crannog.control.agents.installs import needs_install
from crannog.control.grants.grants import Grants
from crannog.control.images.images import Images
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.nodes.placement import Placement
from crannog.control.pools.pool import Edition, Pool
from crannog.control.pools.pool_settings import PoolSettings
from crannog.control.principal import Principal, workspace_itself
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.profiles.services import Services
from crannog.control.profiles.setups import Setups
from crannog.control.resources.quotas import Quotas
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.provisioning import Provisioning
from crannog.control.sandboxes.registry import Entry
from crannog.model.errors import CapacityError, CrannogError, SandboxFailedError
from crannog.model.profiles import PoolInfo
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import SandboxSpec
from crannog.store.records import SandboxRecord

_STARTING_AT_ONCE = 4
_INSPECTION_SECONDS = 5
_REFILL_DELAY_SECONDS = 0.02  # So that the claimer's first command does not share its CPU with the refill.


class Pools:
    def __init__(
        self,
        settings: PoolSettings,
        lifecycle: Lifecycle,
        profiles: Profiles,
        blueprints: Blueprints,
        provisioning: Provisioning,
        images: Images,
        fleet: Fleet,
        placement: Placement,
        setups: Setups,
        services: Services,
        grants: Grants,
        quotas: Quotas,
        clock: Callable[[], float],
    ) -> None:
        self._settings = settings
        self._lifecycle = lifecycle
        self._profiles = profiles
        self._blueprints = blueprints
        self._provisioning = provisioning
        self._fleet = fleet
        self._placement = placement
        self._setups = setups
        self._services = services
        self._grants = grants
        self._quotas = quotas
        self._clock = clock
        self.on_made: list[Callable[[Entry, Profile], Awaitable[None]]] = []
        self._pools: dict[tuple[str, str], Pool] = {}
        images.on_changed.append(self.reconsider)

    def tick(self) -> None:
        self._settings.drop_abandoned()
        for key in self._settings.wanted() | self._pools.keys():
            self._tend(self._pool(*key))

    def reconsider(self, workspace: str) -> None:
        """Something that members are made from may have changed."""
        for pool in self._pools.values():
            if pool.workspace == workspace:
                pool.inspected_at = pool.retry_at = 0
        self.tick()

    def select(self, principal: Principal) -> list[PoolInfo]:
        keys = sorted(key for key in self._settings.wanted() if key[0] == principal.workspace)
        return [self._describe(self._pool(*key)) for key in keys]

    @contextlib.asynccontextmanager
    async def offer(self, wanted: SandboxRecord) -> AsyncIterator[Entry | None]:
        """A member that fits, for the block alone. It is destroyed if the block does not claim it."""
        config = self._settings.config(wanted.workspace, wanted.profile)
        if not config.most or not self._fits(wanted):
            yield None
            return
        pool, began = self._pool(wanted.workspace, wanted.profile), asyncio.get_running_loop().time()
        pool.demand.append(self._clock())
        member = await self._take(pool)
        pool.hits, pool.misses = pool.hits + bool(member), pool.misses + (not member)
        asyncio.get_running_loop().call_later(_REFILL_DELAY_SECONDS * bool(pool.ready), self._tend, pool)
        if not member and self._settings.fails_when_empty(wanted.workspace, wanted.profile, wanted.owner):
            raise CapacityError(
                f"The pool of {pool.profile} is empty.", pool.failure or "Try again shortly."
            ).retried_after(1)
        try:
            yield member
            pool.latencies.append(asyncio.get_running_loop().time() - began)
        finally:
            if member and member.record.role == "member":
                self._retire(pool, member)

    async def warm_up(self, principal: Principal, name: str) -> PoolInfo:
        """Returns when the floor is ready, or raises why a member could not be made."""
        pool = self._pool(principal.workspace, self._profiles.find(principal, name).name)
        await self._inspect(pool)
        pool.forgive()
        while len(pool.ready) < self._settings.config(pool.workspace, name).floor:
            if pool.failure:
                raise SandboxFailedError(f"The pool of {name} cannot be filled: {pool.failure}")
            pool.changed.clear()
            self._tend(pool)
            await pool.changed.wait()
        return self._describe(pool)

    async def clear(self, principal: Principal, name: str) -> PoolInfo:
        profile = self._profiles.find(principal, name)
        pool = self._pool(principal.workspace, name)
        pool.clearing += 1
        try:
            self._drain(pool)
            await self._profiles.node_for(pool.workspace, profile).resolve(
                principal, profile.spec.image, refresh=True
            )
            await self._setups.forget(principal.workspace, name)
        finally:
            pool.clearing -= 1
            pool.changed.set()
        return await self.warm_up(principal, name)

    def drain(self, workspace: str, name: str) -> None:
        """For a profile whose setup has a new result."""
        if pool := self._pools.get((workspace, name)):
            self._drain(pool)

    def reset_figures(self, workspace: str, name: str) -> None:
        pool = self._pool(workspace, name)
        pool.hits = pool.misses = 0
        pool.latencies.clear()
        pool.forgive()

    def close(self) -> None:
        for pool in self._pools.values():
            self._drain(pool)

    def _pool(self, workspace: str, name: str) -> Pool:
        if (workspace, name) not in self._pools:
            self._pools[workspace, name] = Pool(workspace, name)
        return self._pools[workspace, name]

    def _describe(self, pool: Pool) -> PoolInfo:
        return pool.describe(self._settings.config(pool.workspace, pool.profile), self._clock())

    def _profile(self, workspace: str, name: str) -> Profile:
        return self._profiles.find(workspace_itself(workspace), name)

    def _fits(self, wanted: SandboxRecord) -> bool:
        if wanted.rootfs or wanted.spec.mounts or needs_install(wanted.outfit):
            return False
        profile = self._profile(wanted.workspace, wanted.profile)
        try:
            if self._fleet.of(wanted) is not self._profiles.node_for(wanted.workspace, profile):
                return False
        except CrannogError:  # The profile's provider is gone or too weak, and this sandbox goes elsewhere.
            return False
        needs_variables = not all(service.early for service in wanted.services)
        if not (wanted.spec.image or wanted.spec.size or needs_variables):
            return True
        usual = self._draft(wanted.workspace, profile)
        # To start them again would not undo what they have done with the pool's.
        if needs_variables and self._grants.variables(wanted) != self._grants.variables(usual):
            return False
        return (wanted.image, wanted.limits) == (usual.image, usual.limits)

    def _draft(self, workspace: str, profile: Profile) -> SandboxRecord:
        return self._blueprints.draft(
            workspace_itself(workspace),
            SandboxSpec(wait=0),
            profile,
            self._profiles.node_for(workspace, profile),
            "member",
        )

    async def _base(self, pool: Pool) -> RootFileSystem:
        profile = self._profile(pool.workspace, pool.profile)
        await (node := self._profiles.node_for(pool.workspace, profile)).until_online(0)
        return await node.resolve(workspace_itself(pool.workspace), profile.spec.image)

    def _edition(self, record: SandboxRecord, base: RootFileSystem) -> Edition:
        recipe = self._profile(record.workspace, record.profile).recipe
        return Edition(recipe, base.layers, self._grants.variables(record))

    def _is_current(self, member: Entry, edition: Edition, base: RootFileSystem) -> bool:
        record = member.record
        node = self._profiles.node_for(record.workspace, self._profile(record.workspace, record.profile))
        is_in_place = node is self._fleet.of(record) and node.isolation == record.isolation
        return record.status == "running" and is_in_place and edition == self._edition(record, base)

    async def _take(self, pool: Pool) -> Entry | None:
        while pool.ready:
            member = next(iter(pool.ready))
            edition, is_fit = pool.ready.pop(member), False
            try:
                # The edition comes last, so that nothing can change between it and the claim.
                is_fit = await self._services.are_running(member) and self._is_current(
                    member, edition, await self._base(pool)
                )
            finally:
                if not is_fit:
                    self._retire(pool, member)
            if is_fit:
                return member
        return None

    def _tend(self, pool: Pool) -> None:
        config, now = self._settings.config(pool.workspace, pool.profile), self._clock()
        if self._lifecycle.closing or not config.most:
            return self._drain(pool)
        target = pool.target(config, now)
        for index, member in enumerate(reversed(list(pool.ready))):
            if index >= target or member.record.status != "running":
                self._retire(pool, member)
        if pool.ready and now - pool.inspected_at >= _INSPECTION_SECONDS:
            pool.inspected_at = now
            self._lifecycle.in_background(self._inspect(pool))
        # An old member stays until its successor is ready, unless that would pass the ceiling.
        old = [
            each for each in pool.ready if config.max_age and now - each.record.changed_at > config.max_age
        ]
        if old and len(pool.ready) >= config.most and not pool.starting:
            self._retire(pool, old.pop(0))
        room = min(target + len(old), config.most) - len(pool.ready)
        at_once = 0 if pool.clearing or now < pool.retry_at else 1 if pool.failures else _STARTING_AT_ONCE
        for _ in range(min(room, at_once) - len(pool.starting)):
            pool.starting.add(task := self._lifecycle.in_background(self._add_member(pool)))
            task.add_done_callback(lambda done: self._on_started(pool, done))
        return None

    async def _add_member(self, pool: Pool) -> None:
        profile = self._profile(pool.workspace, pool.profile)
        base = await self._base(pool)
        if profile is not self._profile(pool.workspace, pool.profile):
            return
        record = self._draft(pool.workspace, profile)
        self._grants.check(workspace_itself(pool.workspace), record.spec, profile.spec)
        self._placement.put(record, self._fleet.of(record))
        self._quotas.admit(pool.workspace, record.limits)
        edition, member = self._edition(record, base), self._provisioning.begin(record, base)
        try:
            assert member.creation
            await member.creation
            for prepare in self.on_made:
                await prepare(member, profile)
            await self._lifecycle.ask(member, "stand_by", object)
        except BaseException:
            self._retire(pool, member)
            raise
        pool.ready[member] = edition
        if edition.recipe != self._profile(pool.workspace, pool.profile).recipe:
            self._retire(pool, member)

    def _on_started(self, pool: Pool, task: asyncio.Task[None]) -> None:
        pool.starting.discard(task)
        if not task.cancelled():
            if not (error := task.exception()):
                pool.forgive()
            elif self._clock() >= pool.retry_at:  # Those that fail together count once.
                pool.fail(str(error), self._clock())
        pool.changed.set()
        self._tend(pool)

    async def _inspect(self, pool: Pool) -> None:
        with contextlib.suppress(CrannogError):  # The next claim or refill meets the same error, and tells.
            base = await self._base(pool) if pool.ready else None
            for member, edition in list(pool.ready.items()):
                if base and member in pool.ready:
                    is_fit = self._is_current(member, edition, base) and await self._services.are_running(
                        member
                    )
                    if not is_fit and member in pool.ready:
                        self._retire(pool, member)

    def _drain(self, pool: Pool) -> None:
        pool.demand.clear()
        pool.changed.set()
        for task in pool.starting:
            task.cancel()
        for member in list(pool.ready):
            self._retire(pool, member)

    def _retire(self, pool: Pool, member: Entry) -> None:
        pool.ready.pop(member, None)
        self._lifecycle.in_background(self._lifecycle.destroy(member))
