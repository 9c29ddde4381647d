"""What has happened to each sandbox lately. It is kept in the sandbox's record, and goes with it."""

from datetime import UTC, datetime

from crannog.control.principal import Principal
from crannog.control.sandboxes.events import Events
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.dashboard import Moment
from crannog.store.records import SandboxRecord

KEPT = 50

_MAY_KEEP = ("hibernate", "start")


class Timelines:
    def __init__(self, registry: Registry, events: Events) -> None:
        self._registry = registry
        events.listeners.append(self._note_transition)

    def of(self, principal: Principal, reference: str) -> list[Moment]:
        record = self._registry.find(principal, reference, "read").record
        return [
            Moment(
                datetime.fromtimestamp(at, UTC), event, (record.failure or "") if event == "fail" else detail
            )
            for at, event, detail in ((record.created_at, "create", record.owner), *record.history)
        ]

    def note(self, entry: Entry, at: float, event: str, detail: str = "") -> None:
        self._registry.note(entry, history=(*entry.record.history, (at, event, detail))[-KEPT:])

    def _note_transition(self, record: SandboxRecord, event: str) -> None:
        if event != "create" and (entry := self._registry.get(record.id)):
            self.note(entry, record.changed_at, event, _of_processes(record) * (event in _MAY_KEEP))


def _of_processes(record: SandboxRecord) -> str:
    if record.processes_kept:
        return "with its processes"
    return "without its processes" if record.processes_lost else ""
