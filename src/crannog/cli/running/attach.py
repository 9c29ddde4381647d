"""`crannog attach` and `crannog logs`: returning to a process, and reading what it wrote."""

from __future__ import annotations

import os

import click

from crannog import Process, ProcessNotFoundError, Sandbox
from crannog.cli.messages import printable
from crannog.cli.options import sandbox_argument
from crannog.cli.running import console
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import Api

process_argument = click.argument("process", required=False)


def _choose(sandbox: Sandbox, process_id: str | None, *, for_typing: bool) -> Process:
    if process_id:
        return sandbox.process(process_id)

    def rank(process: Process) -> tuple[bool, ...]:
        seen = process.last_seen
        return seen.exit_code is None, for_typing and seen.terminal, seen.background

    if processes := sandbox.processes():
        return max(reversed(processes), key=rank)
    raise ProcessNotFoundError(
        f"Nothing has run in {sandbox.name}.", f"`crannog exec {sandbox.name}` opens a shell."
    )


def join(sandbox: Sandbox, process: Process) -> int | None:
    from crannog.cli.running import terminal

    output = process.frames(-terminal.RECENT_BYTES)
    if process.last_seen.terminal and os.isatty(0):
        return terminal.interact(Api(default_client()), sandbox.name, output, returning=True)
    return console.follow(output)


@click.command()
@sandbox_argument
@process_argument
def attach(sandbox: str, process: str | None) -> int | None:
    """Return to a process, with its recent output.

    Without PROCESS, the newest that runs in a terminal. Ctrl+\\ detaches again.
    """
    found = Sandbox.get(sandbox)
    return join(found, _choose(found, process, for_typing=True))


@click.command()
@sandbox_argument
@process_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the process ends.")
@click.option("--offset", default=0, help="Start at this byte; a negative one counts from the end.")
def logs(sandbox: str, process: str | None, follow: bool, offset: int) -> None:
    """Print a process's output.

    Without PROCESS, the newest that runs, or else that ran. `crannog inspect` lists them all.
    """
    found = Sandbox.get(sandbox)
    if found.last_seen.failure:
        lines = [*found.failure_log().splitlines(), found.last_seen.failure]
        return click.echo("\n".join(printable(line.expandtabs()) for line in lines))
    return console.copy_output(_choose(found, process, for_typing=False).frames(offset, follow=follow))
