"""Runs benchmarks, each in a process of its own, and prints their rows with the command for each."""

import argparse
import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    *("side_by_side", "workloads", "large", "network", "images", "server", "previews", "backup", "dashboard"),
    *("sessions", "tools", "mcp", "ssh", "projects", "e2b", "interpreter"),
    *("runner", "state", "kubernetes", "gvisor", "microvm", "soak"),
)
PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
HEAD = "| Benchmark | Crannog | Peer | Ratio | Goal | `scripts/benchmark` |\n|---|---|---|---|---|---|\n"


def run(name):
    rows = []
    argv = [sys.executable, "-m", f"benchmarks.{name}"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as benchmark:
        for line in benchmark.stdout:
            rows.append(f"{line.rstrip()} `{name}` |\n")
            print(rows[-1], end="", flush=True)
    return None if benchmark.returncode else rows


def benchmark_of(row):
    return row.rsplit("`", 2)[1]


def write(name, rows):
    before, _, rest = PAGE.read_text().partition(HEAD)
    table, _, after = rest.partition("\n\n")
    kept = [f"{row}\n" for row in table.splitlines() if benchmark_of(row) != name]
    ordered = sorted(kept + rows, key=lambda row: BENCHMARKS.index(benchmark_of(row)))
    PAGE.write_text(f"{before}{HEAD}{''.join(ordered)}\n{after}")


def main():
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    parser.add_argument("--write", action="store_true", help="put their rows into docs/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    print(HEAD, end="", flush=True)
    failed = []
    for name in arguments.names or BENCHMARKS:
        if (rows := run(name)) is None:
            failed.append(name)
        elif arguments.write:
            write(name, rows)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
