"""Create, use and delete cycles from 32 clients, with the server killed at random.

A kill resets the server's memory and descriptors, so those are judged over a stretch without any.
SIGTERM ends the run early, with a report of what was done.
"""

import argparse
import signal
import sys
import time

from tests.soak import census
from tests.soak.soak import Soak
from tests.soak.targets import TARGETS

CLIENTS = 32
CALM_SHARE, CALM_STAGES = 0.3, 4


def row(name, figure, goal=""):
    print(f"| {name} | {figure} | | | {goal} |", flush=True)


def tell(*what):
    print(time.strftime("%T"), *what, file=sys.stderr, flush=True)


def measure(target, soak, cycles, cycles_per_kill):
    """Returns whether nothing was wrong."""
    leftovers = {}

    def stage(count, cycles_per_kill=None):
        soak.run(count, cycles_per_kill)
        leftovers.update(soak.leftovers())
        time.sleep(2)
        held = census.descriptors(target.pid()), census.memory(target.pid()), soak.counts["cycles"]
        tell(dict(soak.counts), *held, census.kernel_remains(), leftovers)
        return held

    kernel = census.kernel_remains()
    calm = int(cycles * CALM_SHARE / CALM_STAGES)
    stormy = cycles - calm * CALM_STAGES
    stage(stormy // 7, cycles_per_kill)
    entries = census.home_entries(target.home)
    first, *_, last = [stage(calm) for _ in range(CALM_STAGES)]
    stage(stormy - stormy // 7, cycles_per_kill)
    if new := census.home_entries(target.home) - entries:
        leftovers["files"] = [*leftovers.get("files", ()), *new]

    counts = soak.counts
    row(f"Soak: cycles from {CLIENTS} clients", f"{counts['cycles']:,}", "20,000")
    row("Soak: kills of the server", target.kills - counts["outages"])
    row("Soak: cycles with a failed call, a command run twice or a lost write", len(soak.faults), 0)
    row("Soak: calls that cannot be repeated, left unanswered by a kill", counts["unanswered"])
    for kind in ("processes", "cgroups", "mounts", "files", "records"):
        row(f"Soak: leaked {kind}", len(leftovers.get(kind, ())), 0)
    for role in first[0]:
        row(
            f"Soak: the {role}, before and after {last[2] - first[2]:,} cycles without a kill",
            f"{first[0][role]} and {last[0][role]} descriptors, "
            f"{first[1][role] / 1e6:.1f} and {last[1][role] / 1e6:.1f} MB",
            "No growth",
        )
    for kind, count in census.kernel_remains().items():
        row(f"Soak: the machine's dying {kind}, before and after", f"{kernel[kind]} and {count}", "No growth")
    if leftovers:
        tell(leftovers)
    return not (soak.faults or leftovers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cycles", nargs="?", type=int, default=20_000)
    parser.add_argument("--target", choices=TARGETS, default="server")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cycles-per-kill", type=int, default=200)
    options = parser.parse_args()
    with TARGETS[options.target]() as target:
        soak = Soak(target, CLIENTS, options.seed, tell)
        signal.signal(signal.SIGTERM, lambda *_: soak.stopping.set())
        is_clean = measure(target, soak, options.cycles, options.cycles_per_kill)
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()
