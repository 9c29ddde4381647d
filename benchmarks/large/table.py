"""Measures a feature at two sizes, and prints its rows and its growth."""

import subprocess
import time
from typing import NamedTuple

from benchmarks.table import row, within

# Each unit, and how many of it make one of what is measured: a second, a byte, or a whole core.
MILLISECONDS, MEGABYTES, PERCENT = ("ms", 1000), ("MB", 2**-20), ("%", 100)


class Peer(NamedTuple):
    name: str
    seconds: float


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def shell(line, *arguments):
    argv = ["bash", "-eo", "pipefail", "-c", line, "-", *map(str, arguments)]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout


def plain(name, line, *arguments):
    return Peer(name, timed(lambda: shell(line, *arguments))[0])


def expect(found, wanted, name):
    if found != wanted:
        raise SystemExit(f"{name} gave {found!r:.200}, and not {wanted!r:.200}.")


class Table:
    def __init__(self, is_shown=True):
        self._is_shown = is_shown
        self._figures = {}

    def time(self, feature, interface, work, wanted=None, found=None, peer=None, goal=None, size=""):
        """`found` turns the result into what must equal `wanted`, and is not timed."""
        seconds, result = timed(work)
        expect(found(result) if found else wanted, wanted, f"{feature}, {interface}")
        self.note(feature, interface, seconds, MILLISECONDS, peer, goal, size)
        return result

    def note(self, feature, interface, figure, measure, peer=None, goal=None, size=""):
        unit, scale = measure
        self._figures.setdefault((feature, unit), {})[interface] = figure * scale
        if self._is_shown:
            beside = (peer.name, peer.seconds * scale) if peer else ()
            row(
                f"{feature}{size and f' ({size})'}, {interface}",
                figure * scale,
                *beside,
                goal=goal,
                unit=unit,
            )

    def show_growth(self, tenth):
        """For each feature, of all its interfaces together."""
        for (feature, unit), figures in self._figures.items():
            large, small = sum(figures.values()), sum(tenth._figures[feature, unit].values())
            row(f"Growth: {feature}", large, "a tenth", small, within(10), unit)
