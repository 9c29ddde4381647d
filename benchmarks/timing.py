"""Times work in milliseconds, and checks its results."""

import os
import statistics
import time

from crannog import Sandbox

GAP = 0.25
ECHO = ["echo", "hi"]
LARGE = os.urandom(100 << 20)


def timed(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def medians(*sides, rounds=15, gap=GAP):
    """The sides take turns. Each is a function, or a pair of one to time and one to clean up after it."""
    samples = [[] for _ in sides]
    for _ in range(rounds):
        for side, times in zip(sides, samples, strict=True):
            work, clean = side if isinstance(side, tuple) else (side, None)
            time.sleep(gap)
            start = time.perf_counter()
            result = work()
            times.append((time.perf_counter() - start) * 1000)
            if clean:
                clean(result)
            del result
    return [statistics.median(times) for times in samples]


def expect(found, wanted):
    if found != wanted:
        raise SystemExit("An operation gave a wrong result.")


def answered(sandbox):
    expect(sandbox.exec(ECHO).stdout, "hi\n")
    return sandbox


async def async_answered(sandbox):
    expect((await sandbox.exec(ECHO)).stdout, "hi\n")
    return sandbox


def first_result(client, **spec):
    """A side for `medians`. One sandbox is made beforehand, so that its image is ready."""
    Sandbox.create(client=client, **spec).delete()
    return lambda: answered(Sandbox.create(client=client, **spec)), Sandbox.delete
