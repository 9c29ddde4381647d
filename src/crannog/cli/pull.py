"""`crannog pull`."""

import click


@click.group()
def pull() -> None:
    """pull."""
