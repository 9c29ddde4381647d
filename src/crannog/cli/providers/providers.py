"""`crannog providers` and `isolation`."""

from __future__ import annotations

import click

from crannog import ProviderInfo, Sandbox, Workspace
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.removal import confirm, force_option
from crannog.model.providers import ISOLATIONS, Isolation, strength


@click.command()
@json_option
def providers(as_json: bool) -> None:
    """List where sandboxes can run."""
    found = Workspace().providers()
    if as_json:
        return show_json(found)
    headings = ["NAME", "KIND", "ISOLATION", "STATUS", "SANDBOXES", "LABELS", "CAPABILITIES"]
    show_table(headings, list(map(_row, found)))
    for info in found:
        if info.missing:
            say(f"{info.name}: {info.missing}")
    return None


@click.command()
@click.argument("least", type=click.Choice(ISOLATIONS), required=False)
@force_option
def isolation(least: Isolation | None, force: bool) -> None:
    """Show or set the least isolation of the workspace's sandboxes.

    Weaker ones are stopped, and keep their files. `profile edit --least-isolation` does it for one profile.
    """
    workspace = Workspace()
    if not least:
        return click.echo(workspace.least_isolation())
    present = [each.last_seen for each in Sandbox.list(status=("running", "paused"))]
    weaker = [info.name for info in present if strength(info.isolation) < strength(least)]
    if weaker and not force and strength(least) > strength(workspace.least_isolation()):
        confirm(f"Stop {', '.join(weaker)}, and refuse to wake them?")
    workspace.require_isolation(least)
    if not any(info.usable for info in workspace.providers()):
        say(f"no provider gives {least} yet, so no sandbox can start")
    return None


def _row(info: ProviderInfo) -> list[str]:
    return [
        info.name + " (default)" * info.is_default,
        info.kind + " (private ranges)" * info.opens_private,
        info.isolation,
        info.status + " (not for you)" * (not info.usable and not info.missing),
        str(info.sandboxes),
        ",".join(f"{key}={value}" for key, value in info.labels.items()) or "-",
        ",".join(info.capabilities),
    ]
