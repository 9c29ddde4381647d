"""When a sandbox is paused, hibernated or expired: pure functions of its record, settings and time."""

import math

from crannog.control.lifecycle.transitions import FROZEN, RUNNING, Event, allows, state_of
from crannog.model.settings import Settings
from crannog.store.records import SandboxRecord

# A sandbox runs this long after a wake that was no activity, and after work that held off a default TTL.
GRACE_SECONDS = 10

_LEAST_E2B_TERM = 300


def idle_timeout(record: SandboxRecord, settings: Settings) -> float:
    if record.e2b:  # E2B's sandboxes run until their deadline, whatever they do.
        return 0
    return settings.idle_timeout if record.idle_timeout is None else record.idle_timeout


def next_step(record: SandboxRecord, settings: Settings, now: float) -> tuple[Event | None, float]:
    """What is due now, if anything; and otherwise when to look again."""
    steps: list[tuple[Event, float]] = []  # The more final come first, and win when several are due.
    state = state_of(record)
    expiry: Event = "destroy" if record.on_timeout == "delete" else "hibernate"
    if record.e2b and expiry == "hibernate":
        expiry = "pause" if record.e2b.keeps == "memory" else expiry
        if record.e2b.retention and record.expires_at is not None and record.status == "paused":
            steps.append(("destroy", record.expires_at + record.e2b.retention))
    if record.expires_at is not None and record.status in ("running", "paused") and allows(record, expiry):
        waits = record.ttl_is_default and state == RUNNING
        steps.append(
            (
                expiry,
                max(record.expires_at, record.active_at + min(record.ttl, GRACE_SECONDS) if waits else 0),
            )
        )
    if state == FROZEN and settings.hibernate_after and not record.e2b:
        steps.append(("hibernate", record.changed_at + settings.hibernate_after))
    if state == RUNNING and (timeout := idle_timeout(record, settings)):
        steps.append(
            ("pause", max(record.active_at + timeout, record.changed_at + min(timeout, GRACE_SECONDS)))
        )
    due = next((event for event, when in steps if when <= now), None)
    return due, now if due else min((when for _, when in steps), default=math.inf)


def work_counts(record: SandboxRecord, settings: Settings, now: float) -> bool:
    """A forgotten loop must not keep a sandbox awake for ever."""
    return now - record.used_at <= settings.work_limit


def term_on_start(record: SandboxRecord, now: float) -> float | None:
    """A term that has not begun or has run out begins anew. Sleep does not lengthen one."""
    if record.expires_at is not None and (record.expires_at > now or record.on_timeout == "delete"):
        return record.expires_at
    if (
        record.e2b and record.expires_at is not None
    ):  # Its last term may have been cut to nothing, to pause it.
        return now + max(record.ttl, _LEAST_E2B_TERM)
    return now + record.ttl if record.ttl else None
