"""The rows. A ratio is Crannog's figure over the peer's, so less is better."""

import contextlib
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

clock = time.perf_counter


class Peer(NamedTuple):
    name: str
    seconds: float


def timed(work):
    start = clock()
    result = work()
    return clock() - start, result


def shell(line, *arguments):
    argv = ["bash", "-eo", "pipefail", "-c", line, "-", *map(str, arguments)]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout


def plain(name, line, *arguments):
    return Peer(name, timed(lambda: shell(line, *arguments))[0])


def expect(found, wanted, name):
    if found != wanted:
        raise SystemExit(f"{name} gave {found!r:.200}, and not {wanted!r:.200}.")


def memory_of(pid, field="RssAnon"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def children_of(pid):
    return {
        int(each)
        for file in Path(f"/proc/{pid}/task").glob("*/children")
        for each in file.read_text().split()
    }


def cpu_share(daemon, seconds=3):
    """With its helpers, such as the watchdog and the gateway."""

    def used():
        nanoseconds = {}
        for pid in (daemon, *children_of(daemon)):
            with contextlib.suppress(OSError):  # It has just ended.
                nanoseconds[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return Counter(nanoseconds)

    before = used()
    time.sleep(seconds)
    return (used() - before).total() / 1e9 / seconds


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.1)}f} ms"


def megabytes(size):
    return f"{size / 2**20:.0f} MB"


class Table:
    def __init__(self, is_shown=True):
        self._is_shown = is_shown
        self._figures = {}

    def time(self, feature, interface, work, wanted=None, found=None, peer=None, goal="", size=""):
        """`found` turns the result into what must equal `wanted`, and is not timed."""
        seconds, result = timed(work)
        expect(found(result) if found else wanted, wanted, f"{feature}, {interface}")
        self.note(feature, interface, seconds, duration, peer, goal, size)
        return result

    def note(self, feature, interface, figure, shown, peer=None, goal="", size=""):
        self._figures.setdefault(feature, {})[interface] = figure, shown
        beside = (
            (f"{peer.name}: {shown(peer.seconds)}", f"{figure / peer.seconds:.1f}x") if peer else ("", "")
        )
        self.row(f"{feature}{size and f' ({size})'}, {interface}", shown(figure), *beside, goal)

    def row(self, *cells):
        if self._is_shown:
            print("|", " | ".join(cells), "|", flush=True)

    def show_growth(self, tenth):
        """For each feature, of all its interfaces together."""
        for feature, figures in self._figures.items():
            small = sum(figure for figure, _ in tenth._figures[feature].values())
            large, shown = sum(figure for figure, _ in figures.values()), next(iter(figures.values()))[1]
            growth = f"{large / small:.1f}x" if small else ""
            self.row(f"Growth: {feature}", shown(large), f"a tenth: {shown(small)}", growth, "10x")
