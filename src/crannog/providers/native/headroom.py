"""How much more memory sandboxes can take: the host's free memory, or less if a cgroup above them says so."""

import contextlib
from pathlib import Path

from crannog.guest.linux import read_counters, read_file
from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.meminfo import host_memory

_FILES = {1: ("memory.limit_in_bytes", "memory.usage_in_bytes"), 2: ("memory.max", "memory.current")}
_CACHE = {1: ("total_active_file", "total_inactive_file"), 2: ("active_file", "inactive_file")}


class Headroom:
    def __init__(self, hierarchies: list[Hierarchy]) -> None:
        total = host_memory()
        self._caps: list[tuple[Path, int, int]] = []
        for hierarchy in hierarchies:
            for group in (Path(hierarchy.path), *Path(hierarchy.path).parents):
                with contextlib.suppress(OSError, ValueError):
                    if (limit := int(read_file(f"{group}/{_FILES[hierarchy.version][0]}"))) < total:
                        self._caps.append((group, hierarchy.version, limit))

    def measure(self, enough: int) -> int:
        """Exact only below `enough`, since counting a cgroup's cache walks all the groups beneath it."""
        free = int(read_file("/proc/meminfo").partition("MemAvailable:")[2].split(maxsplit=1)[0]) << 10
        for group, version, limit in self._caps:
            room = limit - int(read_file(f"{group}/{_FILES[version][1]}"))
            if room < enough:
                counters = read_counters(read_file(f"{group}/memory.stat"))
                room += sum(counters[name] for name in _CACHE[version])
            free = min(free, room)
        return free
