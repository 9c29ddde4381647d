"""A /proc/meminfo that shows the sandbox's memory and not the host's."""

import os

_ALWAYS_ZERO = "Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty Shmem Slab SReclaimable"


def host_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def meminfo(limit: int, used: int) -> str:
    """Its length never changes, so that the watchdog can write it in place under a reader."""
    total = min(limit, host_memory())
    free = max(total - used, 0)
    rows = {"MemTotal": total, "MemFree": free, "MemAvailable": free} | dict.fromkeys(_ALWAYS_ZERO.split(), 0)
    return "".join(f"{name + ':':<14}{amount >> 10:>12} kB\n" for name, amount in rows.items())
