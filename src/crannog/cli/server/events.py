"""`crannog audit` and `events`."""

from __future__ import annotations

from typing import Any

import click

from crannog import Workspace
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import printable
from crannog.model import codec


@click.command()
@click.option("--member", help="Only what this member did.")
@click.option("--action", help="Only this action, such as exec_command.")
@click.option("--target", "--sandbox", help="Only what was done to this sandbox or other name.")
@click.option("--since", "within", metavar="DURATION", help="Only this far back, such as 2h.")
@click.option("-n", "--limit", default=100, show_default=True, help="The most recent so many.")
@click.option("--before", type=int, metavar="ID", help="Only entries before this one.")
@json_option
def audit(as_json: bool, **filters: Any) -> None:
    """List who did what, the most recent last."""
    entries = Workspace().audit(**filters)[::-1]
    if as_json:
        return show_json(entries)
    rows = [
        [
            str(each.id),
            f"{each.at.astimezone():%Y-%m-%d %H:%M:%S}",
            each.member,
            each.action,
            each.target or "-",
            each.outcome,
            each.detail,
        ]
        for each in entries
    ]
    return show_table(["ID", "TIME", "MEMBER", "ACTION", "TARGET", "OUTCOME", "DETAIL"], rows)


@click.command()
@click.option("--after", type=int, metavar="ID", help="Go on from this event.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each.")
def events(after: int | None, as_json: bool) -> None:
    """Follow the changes of sandboxes' statuses."""
    for each in Workspace().events(after):
        line = f"{each.at.astimezone():%H:%M:%S}  {each.event:<9}  {each.name}  {each.owner}"
        click.echo(codec.encode(each) if as_json else printable(line))
