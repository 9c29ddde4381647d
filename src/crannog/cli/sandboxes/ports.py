"""`crannog ports`."""

from __future__ import annotations

import contextlib
import re
import sys
import time

import click

from crannog import Sandbox
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.options import sandbox_argument
from crannog.model.errors import ForbiddenError
from crannog.model.ports import Port
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import api_of
from crannog.sdk.sync.ports import select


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
@click.option("--public", is_flag=True, help="On a server, let in anyone who has the URL.")
@click.option("--unpublish", multiple=True, metavar="PORT", callback=_parse, help="Close it.")
@json_option
def ports(
    sandbox: str,
    publish: list[tuple[int, int | None]],
    public: bool,
    unpublish: list[tuple[int, int | None]],
    as_json: bool,
) -> None:
    """List, publish or close ports.

    A port stays the same while its sandbox sleeps, and a connection wakes it. Locally it is on this
    machine's loopback. A server gives it a private URL; with HOSTPORT, or if the server has no preview
    domain, a port of this machine is forwarded until Ctrl+C.
    """
    if public and not publish:
        raise click.UsageError("--public goes with --publish.")
    found, is_remote = Sandbox.get(sandbox), bool(default_client().server)
    for port, _ in unpublish:
        found.close_port(port)
    published = [found.expose_port(*pair, public=public) for pair in publish]
    if as_json:
        show_json(published or _listed(found))
    elif published:
        click.echo("\n".join(port.url for port in published))
    elif not unpublish:
        rows = [[str(port.port), port.url, "public" if port.public else "private"] for port in _listed(found)]
        columns = 3 if is_remote else 2
        show_table(["PORT", "URL", "ACCESS"][:columns], [row[:columns] for row in rows])
    if is_remote and any(port.host_port for port in published):
        with contextlib.suppress(KeyboardInterrupt):
            sys.stdout.flush()
            say("forwarding until Ctrl+C")
            while True:
                time.sleep(3600)


def _listed(sandbox: Sandbox) -> list[Port]:
    try:
        return select(api_of(None), sandbox.id)
    except ForbiddenError:  # A viewer sees the addresses, with no way in.
        return list(sandbox.last_seen.ports)
