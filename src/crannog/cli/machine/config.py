"""`crannog config`."""

from __future__ import annotations

from pathlib import Path

import click

from crannog.cli.cloud import require_local
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.model.settings import DEFINITIONS, chosen_values, write_setting
from crannog.sdk.client import default_client
from crannog.sdk.local_daemon import is_listening
from crannog.sdk.sync.api import Api


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def config(ctx: click.Context, as_json: bool) -> None:
    """Show or change the daemon's settings."""
    if ctx.invoked_subcommand:
        return
    require_local("config")
    chosen = chosen_values(Path(default_client().home))
    values = {
        name: chosen[name][0] if name in chosen else default for name, (default, _, _) in DEFINITIONS.items()
    }
    if as_json:
        show_json(values)
    else:
        show_table(
            ["SETTING", "VALUE", "MEANING"],
            [[name, values[name] or "-", DEFINITIONS[name][2]] for name in values],
        )


@config.command("set")
@click.argument("name")
@click.argument("value")
def set_value(name: str, value: str) -> None:
    """Change one. A running daemon is restarted; sandboxes go on."""
    _change(name, value)


@config.command("unset")
@click.argument("name")
def unset_value(name: str) -> None:
    """Return one to its default."""
    _change(name, None)


def _change(name: str, value: str | None) -> None:
    require_local("config")
    client, name = default_client(), name.replace("-", "_")
    write_setting(Path(client.home), name, value)
    origin = chosen_values(Path(client.home)).get(name, ("", ""))[1]
    if origin.startswith("CRANNOG_"):
        say(f"{origin} is set, and wins over this")
    if is_listening(client.home):
        Api(client).stop_daemon("keep")
        Api(client).call("GET", "/healthz")
