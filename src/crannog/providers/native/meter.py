"""The CPU and memory that running sandboxes use, from their cgroups or else from their processes."""

import contextlib
import time
from typing import Any

from crannog.guest.linux import read_counters, read_file
from crannog.model.usage import LiveUsage
from crannog.providers.native.watchdog.census import TICKS_PER_SECOND, Census, cpu_ticks, memory_in_use

_WINDOW_SECONDS = 0.2


def measure(notes: dict[str, dict[str, Any]]) -> dict[str, LiveUsage]:
    """Blocks for the window over which it takes the CPU's rate."""
    census = Census()
    census.set_guests({note["pid"] for note in notes.values()})

    def sample() -> dict[str, tuple[float, float]]:
        census.notice_forks()
        return {name: (time.monotonic(), _cpu_seconds(note, census)) for name, note in notes.items()}

    first = sample()
    time.sleep(_WINDOW_SECONDS)
    return {
        name: LiveUsage(
            round(100 * max(cpu - first[name][1], 0) / (moment - first[name][0]), 1),
            memory_in_use(notes[name]["work"].get("memory"), census.members(notes[name]["pid"])),
        )
        for name, (moment, cpu) in sample().items()
    }


def _cpu_seconds(note: dict[str, Any], census: Census) -> float:
    with contextlib.suppress(OSError):
        if note["unified"]:
            return read_counters(read_file(f"{note['unified']}/cpu.stat"))["usage_usec"] / 1e6
    return cpu_ticks([note["pid"], *census.members(note["pid"])]) / TICKS_PER_SECOND
