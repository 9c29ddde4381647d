"""`crannog restore`."""

import click


@click.group()
def restore() -> None:
    """restore."""
