"""How much of the server each workspace may take."""

import time
from collections.abc import Callable

from crannog.control.lifecycle.transitions import HIBERNATED, state_of
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import QuotaError
from crannog.model.people import Quota
from crannog.model.sizes import Limits
from crannog.model.units import format_bytes
from crannog.store.catalog import Catalog
from crannog.store.people import WorkspaceRecord

_HINTS = {
    "sandboxes": "Stop or remove some.",
    "memory": "Stop or remove sandboxes, or ask for a smaller size.",
    "disk": "Remove sandboxes, snapshots or sessions, or ask for a smaller --disk.",
}


class Quotas:
    """A check holds only if nothing is awaited between it and what it allows."""

    def __init__(self, workspaces: Catalog[WorkspaceRecord], registry: Registry) -> None:
        self._workspaces = workspaces
        self._registry = registry
        self._full_at: dict[str, float] = {}
        self.bytes_in_snapshots: Callable[[str], int] = lambda _workspace: 0
        self.bytes_in_sessions: Callable[[str], int] = lambda _workspace: 0
        self.bytes_in_uploads: Callable[[str], int] = lambda _workspace: 0

    def used(self, workspace: str, besides: Entry | None = None, *, with_disk: bool = True) -> Quota:
        # A hibernated one whose lock is held may be waking.
        live = [
            each.record.limits
            for each in self._registry.active()
            if each.record.workspace == workspace
            and not each.is_over
            and each is not besides
            and (state_of(each.record) != HIBERNATED or each.lock.locked())
        ]
        disk = self._disk_used(workspace) if with_disk else None
        return Quota(len(live), sum(limits.memory for limits in live), disk)

    def pace_creates(self, workspace: str, count: int = 1) -> None:
        """A second's worth may come at once. A larger fork is let through, and paid off afterwards."""
        if rate := self._quota(workspace).creates_per_second:
            now = time.monotonic()
            full_at = max(self._full_at.get(workspace, 0), now)
            if (wait := full_at - now - max(1 - 1 / rate, 0)) > 1e-6:
                message = f"The workspace may create {rate:g} sandboxes a second."
                raise QuotaError(message, "Try again shortly.").retried_after(wait)
            self._full_at[workspace] = full_at + count / rate

    def admit(self, workspace: str, limits: Limits, count: int = 1) -> None:
        self._check(workspace, None, sandboxes=count, memory=count * limits.memory, disk=count * limits.disk)

    def admit_wake(self, entry: Entry) -> None:
        self._registry.rouse(entry)
        self._check(entry.record.workspace, entry, sandboxes=1, memory=entry.record.limits.memory)

    def admit_snapshot(self, workspace: str, size: int) -> None:
        self._check(workspace, None, disk=size)

    def admit_message(self, workspace: str, size: int) -> None:
        self._check(workspace, None, disk=size)

    def _disk_used(self, workspace: str) -> int:
        present = (each.record for each in self._registry.in_workspace(workspace) if not each.is_over)
        disk = sum(record.limits.disk + (record.saved_memory or 0) for record in present)
        disk += self.bytes_in_snapshots(workspace)
        return disk + self.bytes_in_sessions(workspace) + self.bytes_in_uploads(workspace)

    def _quota(self, workspace: str) -> Quota:
        record = self._workspaces.get(workspace, workspace)
        return record.quota if record else Quota()

    def _check(self, workspace: str, besides: Entry | None, **wanted: int) -> None:
        quota = self._quota(workspace)
        limited = {name: most for name in wanted if (most := getattr(quota, name)) is not None}
        used = self.used(workspace, besides, with_disk="disk" in limited) if limited else None
        for name, most in limited.items():
            if getattr(used, name) + wanted[name] > most:
                show = str if name == "sandboxes" else format_bytes
                amounts = f"{show(getattr(used, name))} of {show(most)}, and this needs {show(wanted[name])}"
                what = "live sandboxes" if name == "sandboxes" else name
                raise QuotaError(f"Of its quota of {what}, the workspace has used {amounts}.", _HINTS[name])
