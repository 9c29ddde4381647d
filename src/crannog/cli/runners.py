"""`crannog runner`."""

import click


@click.group()
def runner() -> None:
    """Run sandboxes on machines of your own."""
