"""`crannog move`."""

import click


@click.command()
def move() -> None:
    """Carry a sandbox across."""
