"""Who did what on a server. An entry is written before its action is carried out."""

import re
from collections.abc import Callable

from crannog.control.principal import Principal
from crannog.model.people import AuditEntry
from crannog.store.audit import AuditTable
from crannog.store.database import Store

_MAX_TEXT = 16 * 1024
_KEY = re.compile(r"(crn(?:inv)?_[0-9a-f]{12}_)[0-9a-f]+")  # One that was typed where it does not belong.
_SWEEP_SECONDS = 60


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

    def newest(
        self, principal: Principal, limit: int, before: int | None, within: float | None, **equal: str | None
    ) -> list[AuditEntry]:
        since = 0 if within is None else self._clock() - within
        return self._table.newest(principal.workspace, limit, before, since, **equal)

    def tick(self) -> None:
        if self._keep and self._clock() - self._swept_at > _SWEEP_SECONDS:
            self._swept_at = self._clock()
            self._table.drop_older_than(self._swept_at - self._keep)


def _storable(facts: dict[str, str]) -> dict[str, str]:
    def shown(text: str) -> str:
        cut = f" [{len(text) - _MAX_TEXT:,} more characters]" if len(text) > _MAX_TEXT else ""
        return _KEY.sub(r"\1…", text[:_MAX_TEXT]).encode(errors="backslashreplace").decode() + cut

    return {name: shown(text) for name, text in facts.items()}
