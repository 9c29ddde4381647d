"""`crannog ui`."""

from __future__ import annotations

import sys
import webbrowser

import click

from crannog.cli.messages import say
from crannog.cli.sandboxes.link_relay import open_privately
from crannog.model import codec
from crannog.model.dashboard import Link, LinkRequest
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import api_of


@click.command()
@click.option("--no-open", is_flag=True, help="Print a link that signs in once, and open no browser.")
@click.option("--port", type=click.IntRange(1, 65535), help="The port on 127.0.0.1. Default: a free one.")
def ui(no_open: bool, port: int | None) -> None:
    """Open the dashboard in a browser, signed in."""
    if not no_open:
        # Other users can read a browser's command line, and only the daemon can tell who brings a link.
        link = _link(LinkRequest(port, for_own_user=True))
        is_exposed = default_client().server and sys.platform == "linux"
        if (open_privately if is_exposed else webbrowser.open)(link):
            return say(f"the dashboard is at {link.partition('#')[0]}")
        say("no browser could be opened; this link signs in once, within ten minutes")
    return click.echo(_link(LinkRequest(port)))


def _link(request: LinkRequest) -> str:
    client = default_client()
    link = codec.convert(api_of(client).call("POST", "/v1/browser-links", codec.encode(request)), Link)
    return f"{link.origin or client.url}/ui/#token={link.token}"
