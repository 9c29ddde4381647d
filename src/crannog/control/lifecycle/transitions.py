"""The life of a sandbox, as one table."""

from typing import Literal

from crannog.model.errors import SandboxNotRunningError
from crannog.model.sandbox import Kept, Status
from crannog.store.records import SandboxRecord

State = tuple[Status, Kept | None]
Event = Literal["start", "fail", "pause", "thaw", "hibernate", "destroy"]

CREATING: State = ("creating", None)
RUNNING: State = ("running", None)
FROZEN: State = ("paused", "memory")
HIBERNATED: State = ("paused", "disk")
FAILED: State = ("failed", None)
DESTROYED: State = ("destroyed", None)

TRANSITIONS: dict[Event, tuple[set[State], State]] = {
    "start": ({CREATING, HIBERNATED}, RUNNING),
    "fail": ({CREATING, RUNNING, FROZEN, HIBERNATED}, FAILED),
    "pause": ({RUNNING}, FROZEN),
    "thaw": ({FROZEN}, RUNNING),
    "hibernate": ({RUNNING, FROZEN}, HIBERNATED),
    "destroy": ({CREATING, RUNNING, FROZEN, HIBERNATED, FAILED}, DESTROYED),
}


def state_of(record: SandboxRecord) -> State:
    return record.status, record.kept


def has_processes(record: SandboxRecord) -> bool:
    """Running, frozen or saved."""
    return record.status == "running" or record.processes_kept


def allows(record: SandboxRecord, event: Event) -> bool:
    return state_of(record) in TRANSITIONS[event][0]


def after(record: SandboxRecord, event: Event) -> State:
    if not allows(record, event):
        raise not_usable(record)
    return TRANSITIONS[event][1]


def not_usable(record: SandboxRecord) -> SandboxNotRunningError:
    reason = f": {record.failure}" if record.failure else "."
    return SandboxNotRunningError(f"The sandbox {record.name} is {record.status}{reason}")


def running_seconds(record: SandboxRecord, now: float) -> float:
    return record.running_seconds + (max(now - record.changed_at, 0) if record.status == "running" else 0)
