"""`crannog pull`."""

from __future__ import annotations

import click

from crannog import Sandbox, SandboxNotFoundError, Workspace
from crannog.cli.messages import printable, say
from crannog.cli.options import complete_sandbox
from crannog.model.errors import ConflictError
from crannog.sdk.client import default_client
from crannog.sdk.clone_source import project_label
from crannog.sdk.host_git import Git
from crannog.sdk.pulled_work import Pulled
from crannog.sdk.sync.pull import pull_from


@click.command()
@click.argument("sandbox", required=False, shell_complete=complete_sandbox)
@click.option("-b", "--branch", metavar="NAME", help="Put it here, not on crannog/SANDBOX.")
@click.option(
    "--from", "source", metavar="BRANCH", help="Take this branch of the sandbox, not its current one."
)
def pull(sandbox: str | None, branch: str | None, source: str | None) -> None:
    """Bring a sandbox's work back as a branch, and print its name.

    Run it in the project. Without SANDBOX, it is the one that has a clone of this project. Uncommitted
    work comes as one last commit. Your files, index and current branch are not touched.
    """
    found = Sandbox.get(sandbox) if sandbox else _holder_of(Git.around("."))
    pulled = pull_from(found, branch=branch, source=source)
    say(_summary(pulled, found.name))
    for name in pulled.other_branches:
        say(f"its branch {name} has other commits; --from takes that one")
    for path in pulled.submodules:
        say(f"its work in the submodule {path} is not pulled; `crannog cp` copies files")
    if pulled.branch:
        click.echo(printable(pulled.branch))


def _holder_of(git: Git) -> Sandbox:
    found = Sandbox.list(status=("running", "paused"), label=project_label(git))
    if default_client().url:  # A colleague's project may have the same path.
        me = Workspace().me().member
        found = [each for each in found if each.last_seen.owner == me]
    if not found:
        hint = "Name one: `crannog ls` lists them." + ("" if default_client().url else " Or add --cloud.")
        raise SandboxNotFoundError(f"No sandbox has a clone of {git.directory}.", hint)
    if len(found) > 1:
        names = ", ".join(each.name for each in found)
        raise ConflictError(f"Several sandboxes have a clone of {git.directory}: {names}.", "Name one.")
    return found[0]


def _summary(pulled: Pulled, sandbox: str) -> str:
    if not pulled.is_new:
        return f"nothing new in {sandbox}" + (f": {pulled.branch} has its work" if pulled.branch else "")
    parts = [f"{pulled.commits} commit{'s' * (pulled.commits != 1)}"] if pulled.commits else []
    parts += ["uncommitted work"] * pulled.has_uncommitted
    summary = f"pulled {' and '.join(parts) or 'the work'} of {sandbox} to {pulled.branch}"
    if pulled.passed_over:
        summary += f", since {pulled.passed_over} is checked out or has commits that the sandbox lacks"
    return summary
