"""What a process and its children use."""

import contextlib
import time
from collections import Counter
from pathlib import Path

from tests.soak.census import children_of


def memory_of(pid, field="RssAnon"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def cpu_share(daemon, seconds):
    """With its helpers, such as the watchdog and the gateway."""

    def used():
        nanoseconds = {}
        for pid in (daemon, *dict(children_of(daemon))):
            with contextlib.suppress(OSError):  # It has just ended.
                nanoseconds[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return Counter(nanoseconds)

    before = used()
    time.sleep(seconds)
    return (used() - before).total() / 1e9 / seconds
