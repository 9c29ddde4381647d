"""Times restore points, clone and pull on a copy of a project: `python -m benchmarks.projects DIRECTORY`.

The project is a Git repository with a node_modules.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from crannog import Agent
from crannog.model.agents import AgentSpec
from tests.support import temporary_home


def main():
    with tempfile.TemporaryDirectory() as scratch, temporary_home() as home:
        project = Path(scratch, "project")
        subprocess.run(["cp", "-a", sys.argv[1], project], check=True)
        Agent.add("robot", AgentSpec(terminal=("sh", "-ec")), client=home.start().client)
        home.cli("run", "--", "true")
        os.sync()

        def timed(what, *arguments):
            began = time.perf_counter()
            home.cli(*arguments, cwd=project)
            seconds = time.perf_counter() - began
            stored = subprocess.getoutput(f"du -sm {home.path}/restore-points").split()[0]
            print(f"{what}: {seconds:.2f} s; points hold {stored} MB")

        start = ("run", "robot", ".", "--")
        timed("first start", *start, "echo 1 >>README.md")
        print(home.cli("restore", "ls").stdout, end="")
        timed("start after an edit", *start, "true")
        timed("start after no change", *start, "echo 2 >>README.md")
        timed("diff", "diff")
        timed("diff of one file", "diff", "-p", "README.md")
        timed("restore of one edit", "restore", "--force")
        home.cli(*start, "rm -r node_modules", cwd=project)
        timed("restore of node_modules", "restore", "--force")
        timed("start after that", *start, "true")
        timed("first start with --clone", "run", "--clone", *start[1:], "echo 3 >>README.md")
        timed("pull", "pull")
        timed("pull of nothing new", "pull")


if __name__ == "__main__":
    main()
