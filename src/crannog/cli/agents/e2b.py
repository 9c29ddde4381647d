"""`crannog e2b`."""

from __future__ import annotations

import shlex

import click

from crannog.model import codec
from crannog.model.e2b import Access, AccessRequest
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import api_of


@click.group()
def e2b() -> None:
    """Let E2B's clients use Crannog's sandboxes."""


@e2b.command()
@click.option(
    "--port", type=click.IntRange(1, 65535), help="The port on 127.0.0.1. Default: the last, or a free one."
)
@click.option("--json", "as_json", is_flag=True, help="Print the variables as JSON.")
def env(port: int | None, as_json: bool) -> None:
    """Print the variables that E2B's clients read.

    \b
    eval "$(crannog e2b env)"
    """
    client = default_client()
    access = codec.convert(api_of(client).call("POST", "/v1/e2b", codec.encode(AccessRequest(port))), Access)
    url = client.url or access.url or ""
    variables = {
        "E2B_API_KEY": access.key,
        **dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), url),
        "E2B_DOMAIN": "e2b.invalid",  # So that nothing falls back on E2B's cloud.
    }
    if as_json:
        return click.echo(codec.encode(variables))
    for name, value in variables.items():
        click.echo(f"export {name}={shlex.quote(value)};")
    return click.echo("unset E2B_DEBUG E2B_ACCESS_TOKEN;")


@e2b.command()
def off() -> None:
    """Close the local port, and revoke its key. Sandboxes stay."""
    api_of(default_client()).call("DELETE", "/v1/e2b")
