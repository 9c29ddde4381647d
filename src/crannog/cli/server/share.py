"""`crannog share`."""

from __future__ import annotations

import click

from crannog import Sandbox
from crannog.cli.options import sandbox_argument


@click.command()
@sandbox_argument
@click.argument("members", metavar="[MEMBER]...", nargs=-1)
@click.option("--team", "teams", multiple=True, help="A team's members.")
@click.option("--remove", is_flag=True, help="Stop sharing with them, and end their streams.")
def share(sandbox: str, members: tuple[str, ...], teams: tuple[str, ...], remove: bool) -> None:
    """Let others work in a sandbox of yours, and print who can.

    They can use its secrets too. Only you and operators can stop or delete it.
    """
    found, names = Sandbox.get(sandbox), (*members, *(f"team:{team}" for team in teams))
    shared_with = (found.unshare if remove else found.share)(*names) if names else found.last_seen.shared_with
    click.echo("".join(f"{name}\n" for name in shared_with), nl=False)
