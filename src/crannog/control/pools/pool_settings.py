"""Who wants which pool: a profile for good, or a program for as long as it lives."""

from collections.abc import Callable

from crannog.control.lifecycle.holders import Holders, Watched
from crannog.control.names import check_name, stamp
from crannog.control.pools.pool import largest
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profiles, check_pool
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.profiles import Lease, PoolConfig
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import LeaseRecord

MAX_LEASES = 100

_SHORTEST_AGE = 60


class PoolSettings:
    def __init__(
        self, store: Store, profiles: Profiles, holders: Holders, clock: Callable[[], float]
    ) -> None:
        self._leases = Catalog(store, LeaseRecord)
        self._profiles = profiles
        self._holders = holders
        self._clock = clock

    def config(self, workspace: str, name: str) -> PoolConfig:
        if not (profile := self._profiles.get(workspace, name)):
            return PoolConfig()
        leased = [lease.pools[name] for lease in self._leases.of(workspace) if name in lease.pools]
        return largest([profile.spec.pool, *leased])

    def fails_when_empty(self, workspace: str, name: str, member: str) -> bool:
        """One member's lease does not make another's create fail."""
        profile = self._profiles.get(workspace, name)
        own = [
            each.pools[name]
            for each in self._leases.of(workspace)
            if each.owner == member and name in each.pools
        ]
        return largest([*([profile.spec.pool] if profile else []), *own]).on_empty == "fail"

    def holders(self) -> set[Watched | None]:
        return {lease.holder for lease in self._leases}

    def wanted(self) -> set[tuple[str, str]]:
        """Each as a workspace and a profile's name."""
        leased = {(lease.workspace, name) for lease in self._leases for name in lease.pools}
        return leased | {(workspace, profile.name) for workspace, profile in self._profiles.with_pools()}

    def lease(self, principal: Principal, name: str, lease: Lease) -> None:
        check_name(name)
        if principal.key:
            self._check_tenants_lease(principal, name, lease)
        for profile, config in lease.pools.items():
            self._profiles.find(principal, profile)
            check_pool(config)
        holder = self._holders.watchable(principal, lease.holder)
        self._leases.put(
            LeaseRecord(
                **stamp(principal, f"{principal.member}/{name}", self._clock()),
                pools=lease.pools,
                holder=holder,
            )
        )

    def _check_tenants_lease(self, principal: Principal, name: str, lease: Lease) -> None:
        if not lease.holder.presence:
            raise InvalidRequestError(
                "On a server, a lease needs a presence, by which it is known to have ended."
            )
        if any(0 < config.max_age < _SHORTEST_AGE for config in lease.pools.values()):
            raise InvalidRequestError(f"On a server, a lease's max_age is at least {_SHORTEST_AGE} seconds.")
        own = {each.name for each in self._leases.of(principal.workspace) if each.owner == principal.member}
        if len(own - {f"{principal.member}/{name}"}) >= MAX_LEASES:
            raise TooLargeError(f"A member can have {MAX_LEASES} managers open.")

    def release(self, principal: Principal, name: str) -> None:
        if lease := self._leases.get(principal.workspace, f"{principal.member}/{name}"):
            self._leases.remove(lease)

    def drop_abandoned(self) -> None:
        for lease in self._leases:
            if self._holders.has_died(lease.holder):
                self._leases.remove(lease)
