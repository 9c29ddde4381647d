"""`crannog mcp serve`."""

import click


@click.command()
def serve() -> None:
    """Offer sandboxes as tools to an MCP client, on standard input and output."""
