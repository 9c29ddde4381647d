"""The fixed files that are bound into sandboxes: /dev, and what tools read to learn a machine's size."""

import math
import os
from pathlib import Path

from crannog.providers.native.cgroups import CONTROLLERS
from crannog.providers.native.mounts import DEVICES

_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}


class Views:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._cpus = sorted(os.sched_getaffinity(0))
        self._next_cpu = 0
        self._written: set[str] = set()
        views = home / "views"
        for name in ("root", "empty", "dev/pts", "dev/shm", *(f"cgroup/{name}" for name in CONTROLLERS)):
            (views / name).mkdir(parents=True, exist_ok=True)
        for name in DEVICES:
            (views / "dev" / name).touch()
        for name, target in _DEVICE_LINKS.items():
            if not (views / "dev" / name).is_symlink():
                (views / "dev" / name).symlink_to(target)

    def choose_cpus(self, cpus: float) -> list[int]:
        """Taken in turn, so that small sandboxes spread over a large host."""
        count = min(math.ceil(cpus), len(self._cpus))
        first, self._next_cpu = self._next_cpu, (self._next_cpu + count) % len(self._cpus)
        return sorted((self._cpus * 2)[first : first + count])

    def of_size(self, directory: str, cpus: list[int]) -> dict[str, str]:
        """Paths inside the sandbox, and the files that cover them."""
        views = {"/proc/meminfo": f"{directory}/meminfo"}
        if len(cpus) == os.cpu_count():
            return views
        name = f"views/cpus-{hash(tuple(cpus)):x}"
        if name not in self._written:
            blocks = Path("/proc/cpuinfo").read_text().split("\n\n")
            chosen = [
                block for block in blocks if block.startswith("processor") and int(block.split()[2]) in cpus
            ]
            (self._home / f"{name}.info").write_text("".join(f"{block}\n\n" for block in chosen))
            (self._home / f"{name}.online").write_text(",".join(map(str, cpus)) + "\n")
            self._written.add(name)
        return views | {"/proc/cpuinfo": f"{name}.info", "/sys/devices/system/cpu/online": f"{name}.online"}
