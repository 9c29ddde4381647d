"""The dashboard's list: every sandbox that a caller may see, and then what changes."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable

from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry, is_visible
from crannog.model.dashboard import ListUpdate, Row
from crannog.store.records import SandboxRecord

_LOOK_SECONDS = 0.2
_HEARTBEAT_SECONDS = 15
_ROWS_IN_A_TURN = 2000


class ListFeed:
    """It compares the records that were written to, so a burst is one update and the rest cost nothing."""

    def __init__(self, registry: Registry, clock: Callable[[], float]) -> None:
        self._registry = registry
        self._clock = clock

    async def follow(self, caller: Callable[[], Principal]) -> AsyncGenerator[ListUpdate]:
        told: dict[str, object] = {}
        written: set[str] = set()
        principal, told_at = None, float("-inf")

        def note(entry: Entry) -> None:
            if principal and entry.record.workspace == principal.workspace:
                written.add(entry.id)

        self._registry.on_change.append(note)
        try:
            while True:
                earlier, principal = principal, caller()
                names = sorted(written)
                written.clear()
                if principal != earlier:  # Any row may differ, or be hidden now.
                    told = dict.fromkeys(told)
                    names = list(dict.fromkeys(entry.id for entry in self._registry.of(principal)) | told)
                rows, gone = await self._compare(names, told, principal)
                if rows or gone or time.monotonic() - told_at >= _HEARTBEAT_SECONDS:
                    told_at = time.monotonic()
                    yield ListUpdate(self._clock(), rows, gone)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._registry.on_change.remove(note)

    async def _compare(
        self, names: list[str], told: dict[str, object], principal: Principal
    ) -> tuple[list[Row], list[str]]:
        """Those that differ from `told` and those that are gone. It brings `told` up to date."""
        rows, gone = [], []
        for count, name in enumerate(names, 1):
            if (entry := self._registry.get(name)) and is_visible(entry, principal):
                if told.get(name) != (state := _state(entry.record)):
                    told[name] = state
                    rows.append(_row(entry.record, principal))
            elif name in told:
                del told[name]
                gone.append(name)
            if count % _ROWS_IN_A_TURN == 0:
                await asyncio.sleep(0)
        return rows, gone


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
