"""Moves busy sandboxes off each other's CPUs.

A sandbox is bound to as many CPUs as its size, so that `nproc` is right. Those are given out in turn, and
two busy sandboxes may get the same ones while others stand idle.
"""

from __future__ import annotations

import contextlib
import os
import time

from crannog.providers.native.watchdog.census import TICKS_PER_SECOND
from crannog.providers.native.watchdog.ward import Ward

_BUSY = 0.02  # Of one CPU.
_WORTH_A_MOVE = 0.7  # The others' load on the new CPUs, against that on the old.


class Spreader:
    def __init__(self) -> None:
        self._cpus = os.sched_getaffinity(0)
        self._ticks: dict[Ward, int] = {}
        self._looked_at = time.monotonic()

    def spread(self, wards: list[Ward]) -> None:
        """Call it once their activity has been noticed. With no CPU cgroup, the set is the cap, and stays."""
        before, self._ticks = self._ticks, {ward: ward.ticks for ward in wards if "cpu" in ward.note["work"]}
        since, self._looked_at = self._looked_at, time.monotonic()
        busy = {}
        for ward, ticks in self._ticks.items():
            used = (ticks - before.get(ward, ticks)) / TICKS_PER_SECOND / (self._looked_at - since)
            if used > _BUSY:
                with contextlib.suppress(OSError):
                    busy[ward.note["pid"]] = ward, os.sched_getaffinity(ward.note["pid"]), used
        moves = plan_moves({guest: (cpus, used) for guest, (_, cpus, used) in busy.items()}, self._cpus)
        for guest, cpus in moves.items():
            _bind([guest, *busy[guest][0].members], cpus)


def plan_moves(busy: dict[int, tuple[set[int], float]], cpus: set[int]) -> dict[int, set[int]]:
    """`busy` has each sandbox's CPUs and how much it used of them. Returns new CPUs for some."""
    load = dict.fromkeys(cpus.union(*(own for own, _ in busy.values())), 0.0)

    def lay(own: set[int], used: float) -> None:
        for cpu in own:
            load[cpu] += used / len(own)

    for own, used in busy.values():
        lay(own, used)
    moves = {}
    for guest, (own, used) in busy.items():
        lay(own, -used)
        best = set(sorted(cpus, key=load.__getitem__)[: len(own)])
        here, there = (sum(load[cpu] for cpu in place) for place in (own, best))
        if len(best) == len(own) and here > _BUSY and there < here * _WORTH_A_MOVE:
            moves[guest] = best
        lay(moves.get(guest, own), used)
    return moves


def _bind(pids: list[int], cpus: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in map(int, os.listdir(f"/proc/{pid}/task")):
                with contextlib.suppress(OSError):
                    if len(os.sched_getaffinity(thread)) == len(cpus):  # Otherwise it has chosen its own.
                        os.sched_setaffinity(thread, cpus)
