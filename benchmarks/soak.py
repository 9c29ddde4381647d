"""Create, use and delete cycles from 32 clients, with the server killed at random.

A kill resets the server's memory and descriptors, so those are judged over a stretch without any.
SIGTERM ends the run early, with a report of what was done.
"""

import argparse
import signal
import sys
import time
from typing import NamedTuple

from benchmarks.table import row, under
from tests.soak import census
from tests.soak.soak import Soak
from tests.soak.targets import TARGETS

CLIENTS = 32
CALM_SHARE, CALM_STAGES = 0.3, 4


class Held(NamedTuple):
    """By the server and each of its helpers, after so many cycles."""

    descriptors: dict
    memory: dict
    cycles: int


def gain(before, after):
    return sum(after.values()) - sum(before.values())


def tell(*what):
    print(time.strftime("%T"), *what, file=sys.stderr, flush=True)


def measure(target, soak, cycles, cycles_per_kill):
    """Returns whether nothing was wrong."""
    leftovers = {}

    def stage(count, cycles_per_kill=None):
        soak.run(count, cycles_per_kill)
        leftovers.update(soak.leftovers())
        time.sleep(2)
        held = Held(census.descriptors(target.pid()), census.memory(target.pid()), soak.counts["cycles"])
        tell(dict(soak.counts), held, census.kernel_remains(), leftovers)
        return held

    kernel = census.kernel_remains()
    calm = int(cycles * CALM_SHARE / CALM_STAGES)
    stormy = cycles - calm * CALM_STAGES
    stage(stormy // 7, cycles_per_kill)
    entries = census.home_entries(target.home)
    # In the first half the heap and the bounded histories still fill.
    _, first, _, last = [stage(calm) for _ in range(CALM_STAGES)]
    stage(stormy - stormy // 7, cycles_per_kill)
    if new := census.home_entries(target.home) - entries:
        leftovers["files"] = [*leftovers.get("files", ()), *new]

    done, kills = soak.counts["cycles"], target.kills - soak.counts["outages"]
    stretch = f"over {last.cycles - first.cycles:,} cycles without a kill"
    rows = {
        f"faults in {done:,} cycles from {CLIENTS} clients, with {kills} kills": len(soak.faults),
        "leaked processes, cgroups, mounts, files and records": sum(map(len, leftovers.values())),
        f"descriptors gained {stretch}": gain(first.descriptors, last.descriptors),
    }
    for name, count in rows.items():
        row(f"Soak: {name}", count, goal=under(0, ""), unit="")
    row(f"Soak: memory gained {stretch}", gain(first.memory, last.memory) / 1e6, unit="MB")
    row("Soak: dying cgroups and namespaces gained", gain(kernel, census.kernel_remains()), unit="")
    if leftovers:
        tell(leftovers)
    return not (soak.faults or leftovers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cycles", nargs="?", type=int, default=20_000)
    parser.add_argument("--target", choices=TARGETS, default="server")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cycles-per-kill", type=int, default=400)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that nothing is left behind.
    with TARGETS[options.target]() as target:
        soak = Soak(target, CLIENTS, options.seed, tell)
        signal.signal(signal.SIGTERM, lambda *_: soak.stopping.set())
        is_clean = measure(target, soak, options.cycles, options.cycles_per_kill)
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()
