"""`crannog ports`."""

from __future__ import annotations

import re

import click

from crannog import Sandbox
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.options import sandbox_argument


def _parse(
    _ctx: click.Context, _param: click.Parameter, items: tuple[str, ...]
) -> list[tuple[int, int | None]]:
    pairs = []
    for item in items:
        match = re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})(?:/tcp)?", item.strip())
        if not match:
            raise click.BadParameter(f"{item!r} is not [HOSTPORT:]PORT.")
        pairs.append((int(match[2]), int(match[1]) if match[1] else None))
    return pairs


@click.command()
@sandbox_argument
@click.option(
    "-p", "--publish", multiple=True, metavar="[HOSTPORT:]PORT", callback=_parse, help="Print its URL."
)
@click.option("--unpublish", multiple=True, metavar="PORT", callback=_parse, help="Close it.")
@json_option
def ports(
    sandbox: str,
    publish: list[tuple[int, int | None]],
    unpublish: list[tuple[int, int | None]],
    as_json: bool,
) -> None:
    """List, publish or close ports on this machine's loopback.

    A port stays the same while its sandbox sleeps, and a connection wakes it.
    """
    found = Sandbox.get(sandbox)
    for port, _ in unpublish:
        found.close_port(port)
    published = [found.expose_port(*pair) for pair in publish]
    if as_json:
        show_json(published or found.info().ports)
    elif published:
        click.echo("\n".join(port.url for port in published))
    elif not unpublish:
        show_table(["PORT", "URL"], [[str(port.port), port.url] for port in found.last_seen.ports])
