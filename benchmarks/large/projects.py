"""A Git repository of 50,000 small files: restore points, clone and pull, through the CLI."""

import functools

from benchmarks.large.table import plain, shell
from benchmarks.large.tree import digest_of, make_tree
from benchmarks.table import within
from crannog import Agent
from crannog.model.agents import AgentSpec

SIZE = 50_000
_GIT = "git -c user.name=T -c user.email=t@example.test -c gc.auto=0"
# Under that threshold Git writes one pack, where 50,000 loose objects would take long.
_COMMIT = rf"""cd "$1"; git init -qb main; git config core.bigFileThreshold 1; git add .
git config --unset core.bigFileThreshold; {_GIT} commit -qm First"""


def work_on(table, side, project, count):
    row = functools.partial(table.time, size=f"{count:,}")
    cli, start = functools.partial(side.cli, cwd=project), ("run", "robot", ".", "--")
    digest = digest_of(project / "package-0")
    peer = plain("tar -c", 'tar -cf "$2" -C "$1" .', project, side.scratch / "project.tar")
    row("Restore point", "the first", lambda: cli(*start, "true"), peer=peer)
    peer = plain("find -ls", 'find "$1" -ls', project)
    row("Restore point", "the next", lambda: cli(*start, "rm -r package-0"), peer=peer)
    row("Restore point", "`diff`", lambda: cli("diff"), True, lambda text: b"package-0" in text, peer)
    restore = functools.partial(cli, "restore", "--force")
    row(
        "Restore point", "`restore` of 500", restore, digest, lambda _: digest_of(project / "package-0"), peer
    )
    peer = plain("git clone", 'git clone -q --no-local "$1" "$1-clone"', project)
    line = f"git ls-files | wc -l; echo 1 >new; git add new; {_GIT} commit -qm Second"
    row(
        "Clone", "`run --clone`", lambda: cli("run", "--clone", *start[1:], line), count, int, peer, within(2)
    )
    subjects = functools.partial(shell, 'git -C "$1" log --all --format=%s', project)
    row("Clone", "`pull`", lambda: cli("pull"), True, lambda _: b"Second" in subjects())


def measure(runs, side, _server):
    Agent.add("robot", AgentSpec(terminal=("sh", "-ec")), client=side.client)
    side.cli("run", "--", "true")
    for table, count in runs:
        shell(_COMMIT, project := make_tree(side.scratch / f"project-{count}", count))
        work_on(table, side, project, count)
