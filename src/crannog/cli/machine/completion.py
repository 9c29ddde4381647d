"""`crannog completion`."""

from __future__ import annotations

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes verbs, options and names.

    \b
      eval "$(crannog completion bash)"     # in ~/.bashrc; likewise zsh
      crannog completion fish | source      # in config.fish
    """
    click.echo(_SHELLS[shell](ctx.find_root().command, {}, "crannog", "_CRANNOG_COMPLETE").source())
