"""run_code, through both clients. Run it from the repository's root: python -m benchmarks.interpreter"""

import json
import os
import statistics
import time

import e2b_code_interpreter

from crannog import Pool, PoolConfig
from tests.support import temporary_home

PROFILE = "code-interpreter-v1"
CELLS = {
    "Warm 1+1": ("1+1", 500),
    "A data frame of 100,000 rows": ("frame", 10),
    "A plot": ("plt.plot(range(100));", 10),
    "100,000 printed lines": ("for n in range(100_000): print(n)", 5),
    "10 MB of output": ("print('x' * 10_000_000)", 5),
}
PRELUDE = "import pandas, matplotlib.pyplot as plt; frame = pandas.DataFrame({'n': range(100_000)})"


def report(what, action, rounds, before=lambda: None):
    times = []
    for _ in range(rounds):
        before()
        began = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - began))
    print(f"{what:56} median {statistics.median(times):9.1f} ms, best {min(times):9.1f}", flush=True)


def cells(client, sandbox):
    sandbox.run_code(PRELUDE)
    for what, (source, rounds) in CELLS.items():
        report(f"{what}, {client}", lambda source=source: succeed(sandbox, source), rounds)


def succeed(sandbox, source="1+1"):
    error = sandbox.run_code(source).error
    assert not error, error


with temporary_home() as home:
    os.environ |= json.loads(home.start().cli("e2b", "env", "--json").stdout)
    home.create().delete()
    report("Create and 1+1, the image's first", lambda: succeed(home.create()), 1)
    report("Create and 1+1, later", lambda: succeed(home.create()), 3)
    report(f"The setup of {PROFILE}", lambda: home.create(profile=PROFILE), 1)
    makers = {"SDK": lambda: home.create(profile=PROFILE), "E2B": e2b_code_interpreter.Sandbox.create}
    for name, make in makers.items():
        cells(name, make())
    Pool.set(PROFILE, PoolConfig(floor=1), client=home.client)
    for name, make in makers.items():
        report(
            f"Create from a pool and import pandas, {name}",
            lambda make=make: succeed(make(), "import pandas"),
            3,
            lambda: Pool.warm_up(PROFILE, client=home.client),
        )
