"""The least isolation that a workspace or a profile requires of its sandboxes."""

from collections.abc import Callable
from typing import NamedTuple

from crannog.control.names import stamp
from crannog.control.principal import Principal
from crannog.model.errors import ForbiddenError
from crannog.model.network import NetworkPolicy
from crannog.model.providers import WEAKEST, Isolation, strength
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import PolicyRecord

_POLICY = "isolation"
_HINT = "`crannog providers` shows what each gives."


class Requirement(NamedTuple):
    least: Isolation
    whose: str

    def is_met_by(self, isolation: Isolation) -> bool:
        return strength(isolation) >= strength(self.least)

    def insist(self, provider: str, isolation: Isolation, hint: str = _HINT) -> None:
        if not self.is_met_by(isolation):
            raise ForbiddenError(
                f"The {self.whose} requires the isolation {self.least}, "
                f"and the provider {provider} gives {isolation}.",
                hint,
            )


class Requirements:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._policies = Catalog(store, PolicyRecord)
        self._clock = clock

    def of(self, workspace: str, profile: str = "", own: Isolation | None = None) -> Requirement:
        """The workspace's, unless the profile's `own` is stronger."""
        record = self._policies.get(workspace, _POLICY)
        wide = Requirement(record.least_isolation if record else WEAKEST, "workspace")
        return (
            Requirement(own, f"profile {profile}") if own and strength(own) > strength(wide.least) else wide
        )

    def set(self, principal: Principal, least: Isolation) -> None:
        fields = stamp(principal, _POLICY, self._clock())
        self._policies.put(PolicyRecord(**fields, policy=NetworkPolicy(), least_isolation=least))
