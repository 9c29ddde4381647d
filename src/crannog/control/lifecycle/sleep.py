"""What a user can ask about a sandbox's life: pause, hibernate, wake, its term, and who holds it."""

from collections.abc import Callable
from typing import Any

from crannog.control.lifecycle.holders import Holders
from crannog.control.lifecycle.keeper import Keeper
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import HIBERNATED, not_usable, state_of
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.sandboxes.sandboxes import describe
from crannog.model.errors import ConflictError, InvalidRequestError
from crannog.model.sandbox import Holder, SandboxInfo, Term


class Sleep:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        keeper: Keeper,
        holders: Holders,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._keeper = keeper
        self._holders = holders
        self._clock = clock

    async def pause(self, principal: Principal, reference: str) -> SandboxInfo:
        """One that is hibernated stays so."""
        entry = self._registry.find(principal, reference, "manage")
        await self._keeper.refresh(entry)
        await self._lifecycle.apply(entry, lambda: "pause")
        return _usable(entry)

    async def hibernate(
        self, principal: Principal, reference: str, memory: bool | None = None
    ) -> SandboxInfo:
        """Whoever hibernates a sandbox means to keep it, so it is no longer held."""
        entry = self._registry.find(principal, reference, "manage")
        if entry.record.holder:
            self._registry.update(entry, holder=None)
        await self._lifecycle.hibernate(entry, memory)
        if memory and state_of(entry.record) == HIBERNATED and not entry.is_saved:
            raise ConflictError(f"The sandbox {entry.record.name} is hibernated without its processes.")
        return _usable(entry)

    async def wake(self, principal: Principal, reference: str) -> SandboxInfo:
        entry = self._registry.find(principal, reference)
        self._registry.note_use(entry)
        await self._lifecycle.wake(entry)
        return describe(entry)

    async def set_term(self, principal: Principal, reference: str, term: Term) -> SandboxInfo:
        entry = self._registry.find(principal, reference, "manage")
        async with entry.lock:  # So it comes wholly before an expiry, or finds what that left.
            _usable(entry)
            record, now = entry.record, self._clock()
            changes: dict[str, Any]
            if not term.extend:
                changes = {"ttl": term.seconds, "expires_at": now + term.seconds if term.seconds else None}
            elif record.expires_at is not None:
                # One that has run out and gets nothing added begins a new term, as it would on waking.
                added = term.seconds or (record.ttl if record.expires_at <= now else 0)
                changes = {"expires_at": max(record.expires_at, now) + added}
            else:
                raise InvalidRequestError(
                    f"The sandbox {record.name} has no time to live to extend.", "Set one."
                )
            self._registry.update(
                entry, ttl_is_default=False, on_timeout=term.on_timeout or record.on_timeout, **changes
            )
        return describe(entry)

    def hold(self, principal: Principal, reference: str, holder: Holder) -> None:
        self._registry.update(
            self._registry.find(principal, reference, "manage"),
            holder=self._holders.watchable(principal, holder),
        )

    async def release(self, principal: Principal, reference: str) -> None:
        """Its holder is done with it. It is deleted, unless someone has hibernated it meanwhile."""
        entry = self._registry.find(principal, reference, "manage")
        if entry.record.holder:
            await self._lifecycle.destroy(entry)


def _usable(entry: Entry) -> SandboxInfo:
    if entry.is_over:
        raise not_usable(entry.record)
    return describe(entry)
