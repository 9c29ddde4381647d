"""Holds back new work while the host is short of memory or disk."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator

from crannog.model.errors import CapacityError, DiskFullError
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.providers.base import Provider

_POLL_SECONDS = 0.1


class Admission:
    def __init__(self, settings: Settings, provider: Provider) -> None:
        self._provider = provider
        self._settings = settings
        self._home = str(settings.home)
        self._promised = 0

    def available_memory(self) -> int:
        return self._provider.available_memory()

    def available_disk(self) -> int:
        disk = os.statvfs(self._home)
        return disk.f_bavail * disk.f_frsize

    def shortage(self, *, of_disk: bool = True) -> str | None:
        for what, available, reserve in (
            ("memory", self.available_memory(), self._settings.memory_reserve),
            ("disk", self.available_disk(), self._settings.disk_reserve if of_disk else 0),
        ):
            if available < reserve:
                amounts = f"{format_bytes(available)} is free, and {format_bytes(reserve)} is kept in reserve"
                return f"The host is short of {what}: {amounts}."
        return None

    async def wait_for_room(self, seconds: float, *, of_disk: bool = True) -> None:
        deadline = time.monotonic() + seconds
        while reason := self.shortage(of_disk=of_disk):
            if time.monotonic() >= deadline:
                raise CapacityError(reason, "Remove some sandboxes, or wait longer.").retried_after(10)
            await asyncio.sleep(min(_POLL_SECONDS, deadline - time.monotonic()))

    def spare_disk(self) -> int:
        return self.available_disk() - self._settings.disk_reserve - self._promised

    @contextlib.contextmanager
    def writing(self, size: int) -> Iterator[None]:
        """For a block that writes so much at once, where the watchdog does not look."""
        if size > (spare := self.spare_disk()):
            amounts = f"{format_bytes(size)} is needed, and {format_bytes(max(spare, 0))} can be spared"
            raise DiskFullError(f"The host is short of disk: {amounts}.", "Remove sandboxes or snapshots.")
        self._promised += size
        try:
            yield
        finally:
            self._promised -= size

    def has_disk(self) -> bool:
        return self.available_disk() >= self._settings.disk_reserve // 4

    def require_disk(self) -> None:
        """The watchdog stops a writer a moment late. Without this, many such moments would fill the disk."""
        if not self.has_disk():
            raise DiskFullError(
                "The host's disk is nearly full, so nothing that could write is started.",
                "Remove files or sandboxes; that still works.",
            )
