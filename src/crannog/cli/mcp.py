"""`crannog mcp`."""

import click

from crannog.cli.mcp_serve import serve


@click.group()
def mcp() -> None:
    """mcp."""


mcp.add_command(serve)
