"""`crannog agent`."""

import click


@click.group()
def agent() -> None:
    """agent."""
