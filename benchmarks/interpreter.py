"""run_code, through Crannog's SDK and E2B's client."""

import functools
import json
import os

import e2b_code_interpreter

from benchmarks.table import alone, compare, row, under
from benchmarks.timing import timed
from crannog import Pool, PoolConfig
from tests.support import temporary_home

PROFILE = "code-interpreter-v1"
CELLS = {
    "a data frame of 100,000 rows": "frame",
    "a plot": "plt.plot(range(100));",
    "100,000 printed lines": "for n in range(100_000): print(n)",
}
PRELUDE = "import pandas, matplotlib.pyplot as plt; frame = pandas.DataFrame({'n': range(100_000)})"


def succeed(sandbox, source="1+1"):
    error = sandbox.run_code(source).error
    assert not error, error


def main():
    with temporary_home() as home:
        os.environ.pop("E2B_DEBUG", None)
        os.environ |= json.loads(home.start().cli("e2b", "env", "--json").stdout)
        home.create().delete()
        row("`run_code`: create and `1+1`, an image's first", timed(lambda: succeed(home.create())))
        alone("The same, later", lambda: succeed(home.create()), rounds=3)
        row(f"The setup of `{PROFILE}`, once", timed(lambda: home.create(profile=PROFILE)))
        own, theirs = home.create(profile=PROFILE), e2b_code_interpreter.Sandbox.create()
        succeed(own, PRELUDE)
        succeed(theirs, PRELUDE)
        alone("`run_code`: a warm `1+1`", lambda: succeed(own), under(10))
        alone("The same, by E2B's client", lambda: succeed(theirs), under(10))
        for name, source in CELLS.items():
            sides = [functools.partial(succeed, sandbox, source) for sandbox in (theirs, own)]
            compare(f"E2B's client: {name}", sides[0], "SDK", sides[1], rounds=5)
        Pool.set(PROFILE, PoolConfig(floor=1), client=home.client)

        def refill(*_):
            return Pool.warm_up(PROFILE, client=home.client)

        refill()

        def imported():
            return succeed(home.create(profile=PROFILE), "import pandas")

        alone("Create from a pool and import pandas", (imported, refill), rounds=3)


if __name__ == "__main__":
    main()
