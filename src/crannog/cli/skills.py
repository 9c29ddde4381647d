"""`crannog skill`."""

import click


@click.group()
def skill() -> None:
    """skill."""
