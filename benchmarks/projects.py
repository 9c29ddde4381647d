"""Restore points, clone and pull, on a Git repository with a node_modules of 20,000 files."""

import os
import subprocess
import tempfile

from benchmarks.table import row
from benchmarks.timing import timed
from crannog import Agent
from crannog.model.agents import AgentSpec
from tests.support import temporary_home

PROJECT = """
fill() { mkdir -p "$1" && head -c "$(($2 * 4))K" /dev/urandom | split -b 4K -a 3 - "$1/"; }
for n in $(seq 200); do fill "node_modules/$n" 100; done
fill src 1000
echo node_modules >.gitignore
echo A project >README.md
git init -q && git add . && git -c user.name=Benchmark -c user.email=benchmark@example.test commit -qm Begin
"""


def main():
    with tempfile.TemporaryDirectory() as project, temporary_home() as home:
        subprocess.run(["sh", "-ec", PROJECT], cwd=project, check=True)
        Agent.add("robot", AgentSpec(terminal=("sh", "-ec")), client=home.start().client)
        home.cli("run", "--", "true")
        os.sync()

        def verb(name, *arguments):
            row(name, timed(lambda: home.cli(*arguments, cwd=project)))

        start = ("run", "robot", ".", "--")
        verb("`run` on a project of 21,000 files, with its first restore point", *start, "echo 1 >>README.md")
        verb("The same, after an edit", *start, "echo 2 >>README.md")
        verb("`diff` of that project", "diff")
        verb("`restore` of one edit", "restore", "--force")
        home.cli(*start, "rm -r node_modules", cwd=project)
        verb("`restore` of 20,000 deleted files", "restore", "--force")
        verb("`run --clone` of that project", "run", "--clone", *start[1:], "echo 3 >>README.md")
        verb("`pull` of one edit", "pull")


if __name__ == "__main__":
    main()
