"""The dashboard's list: every sandbox that a caller may see, and then what changes."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from crannog.control.principal import Principal
from crannog.control.registry import Registry
from crannog.model.dashboard import ListUpdate, Row
from crannog.store.records import SandboxRecord

_LOOK_SECONDS = 0.2
_HEARTBEAT_SECONDS = 15


class ListFeed:
    """It compares, so no change goes untold, a burst is one update, and it costs nothing unwatched."""

    def __init__(self, registry: Registry, clock: Callable[[], float]) -> None:
        self._registry = registry
        self._clock = clock

    async def follow(self, caller: Callable[[], Principal]) -> AsyncIterator[ListUpdate]:
        told: dict[str, object] = {}
        principal, told_at = caller(), float("-inf")
        while True:
            earlier, principal = principal, caller()
            records = {entry.id: entry.record for entry in self._registry.of(principal)}
            states: dict[str, object] = {name: _state(record) for name, record in records.items()}
            kept = told if principal == earlier else {}
            rows = [
                _row(records[name], principal) for name, state in states.items() if kept.get(name) != state
            ]
            gone = [name for name in told if name not in states]
            if rows or gone or time.monotonic() - told_at >= _HEARTBEAT_SECONDS:
                told, told_at = states, time.monotonic()
                yield ListUpdate(self._clock(), rows, gone)
            await asyncio.sleep(_LOOK_SECONDS)


def _state(record: SandboxRecord) -> object:
    """All that can change in its row."""
    return (
        record.name,
        record.status,
        record.kept,
        record.processes_kept,
        record.processes_lost,
        int(record.active_at),
        record.branch,
        record.session,
        record.shared_with,
        record.spec.used_by,
    )


def _row(record: SandboxRecord, principal: Principal) -> Row:
    return Row(
        id=record.id,
        name=record.name,
        status=record.status,
        profile=record.profile,
        provider=record.provider,
        owner=record.owner,
        created_at=int(record.created_at),
        last_active_at=int(record.active_at or record.created_at),
        kept=record.kept,
        processes_kept=record.processes_kept,
        processes_lost=record.processes_lost,
        used_by=record.spec.used_by,
        branch=record.branch,
        session=record.session,
        failure=record.failure,
        may_manage=principal.may("manage", record),
        may_open=principal.may("open", record),
    )
