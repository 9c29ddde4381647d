"""The source's side of `crannog move`."""

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import HIBERNATED, state_of
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Registry
from crannog.model.sandbox import SandboxSpec


class Departures:
    def __init__(self, registry: Registry, lifecycle: Lifecycle) -> None:
        self._registry = registry
        self._lifecycle = lifecycle

    def spec_of(self, principal: Principal, reference: str) -> SandboxSpec:
        return self._registry.find(principal, reference).record.spec

    async def complete(self, principal: Principal, reference: str, generation: int) -> bool:
        """Nothing writes to a sandbox without a start, and each start is a new generation."""
        entry = self._registry.find(principal, reference, "manage")

        def is_untouched() -> bool:
            return state_of(entry.record) == HIBERNATED and entry.record.generation == generation

        await self._lifecycle.apply(entry, lambda: "destroy" if is_untouched() else None)
        return entry.record.status == "destroyed"
