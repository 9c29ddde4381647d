"""Who did what on a server. An entry is written before its action is carried out."""

import asyncio
import re
from collections.abc import Callable

from crannog.control.principal import Principal
from crannog.model.people import AuditEntry
from crannog.store.audit import AuditTable
from crannog.store.database import Store

_MAX_TEXT = 16 * 1024
_KEY = re.compile(r"(crn(?:inv)?_[0-9a-f]{12}_)[0-9a-f]+")  # One that was typed where it does not belong.
_SWEEP_SECONDS = 60
_DROP_AT_ONCE = 5000
_READ_AT_ONCE = 10_000


class Audit:
    def __init__(self, store: Store, keep: float, clock: Callable[[], float]) -> None:
        self._table = AuditTable(store)
        self._keep = keep
        self._clock = clock
        self._swept_at = 0.0

    def record(self, principal: Principal, action: str, address: str, **facts: str) -> int:
        row = {"target": "", "sandbox": "", "detail": "", "outcome": "ok"} | facts
        row |= {"action": action, "address": address, "member": principal.member, "key": principal.key or ""}
        return self._table.add(workspace=principal.workspace, at=self._clock(), **_storable(row))

    def amend(self, entry_id: int, **facts: str) -> None:
        self._table.amend(entry_id, **_storable(facts))

    async def newest(
        self, principal: Principal, limit: int, before: int | None, within: float | None, **equal: str | None
    ) -> list[AuditEntry]:
        since = 0 if within is None else self._clock() - within
        ids = self._table.span()
        found: list[AuditEntry] = []
        for stop in range(ids.stop if before is None else min(before, ids.stop), ids.start, -_READ_AT_ONCE):
            part = range(stop - _READ_AT_ONCE, stop)
            found += self._table.newest(principal.workspace, limit - len(found), part, since, **equal)
            if len(found) == limit:
                break
            await asyncio.sleep(0)  # A search for something rare reads the whole log.
        return found

    def tick(self) -> None:
        if self._keep and self._clock() - self._swept_at > _SWEEP_SECONDS:
            now = self._clock()
            if self._table.drop_older_than(now - self._keep, _DROP_AT_ONCE) < _DROP_AT_ONCE:
                self._swept_at = (
                    now  # Otherwise the next tick goes on, or a busy server would never catch up.
                )


def _storable(facts: dict[str, str]) -> dict[str, str]:
    def shown(text: str) -> str:
        cut = f" [{len(text) - _MAX_TEXT:,} more characters]" if len(text) > _MAX_TEXT else ""
        return _KEY.sub(r"\1…", text[:_MAX_TEXT]).encode(errors="backslashreplace").decode() + cut

    return {name: shown(text) for name, text in facts.items()}
