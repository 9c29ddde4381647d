"""`crannog session`."""

import click


@click.group()
def session() -> None:
    """session."""
