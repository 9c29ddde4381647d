"""Watching the client process that holds a sandbox or a pool."""

import os

from crannog.guest.linux import birth_of, process_status
from crannog.model.sandbox import Holder
from crannog.store.records import UNWATCHED


def watchable(holder: Holder) -> tuple[int, str]:
    """A process that cannot be seen from here is not watched: a wrong guess would delete work."""
    seen = holder.pid_namespace == os.readlink("/proc/self/ns/pid") and os.path.exists(f"/proc/{holder.pid}")
    return (holder.pid, birth_of(holder.pid)) if seen and holder.pid else UNWATCHED


def has_died(holder: tuple[int, str]) -> bool:
    pid, birth = holder
    try:
        return holder != UNWATCHED and (birth_of(pid) != birth or process_status(pid)[0] == "Z")
    except (FileNotFoundError, ProcessLookupError):
        return True
