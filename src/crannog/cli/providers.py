"""`crannog providers`."""

from __future__ import annotations

import click

from crannog import ProviderInfo, Workspace
from crannog.cli.display import json_option, show_json, show_table


@click.command()
@json_option
def providers(as_json: bool) -> None:
    """List where sandboxes can run."""
    found = Workspace().providers()
    if as_json:
        return show_json(found)
    return show_table(
        ["NAME", "KIND", "STATUS", "SANDBOXES", "LABELS", "CAPABILITIES"], list(map(_row, found))
    )


def _row(info: ProviderInfo) -> list[str]:
    return [
        info.name + " (default)" * info.is_default,
        info.kind + " (private ranges)" * info.opens_private,
        info.status + " (not for you)" * (not info.usable),
        str(info.sandboxes),
        ",".join(f"{key}={value}" for key, value in info.labels.items()) or "-",
        ",".join(info.capabilities),
    ]
