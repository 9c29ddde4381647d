"""What the verbs that remove or stop things share."""

import sys
from collections.abc import Callable

import click

from crannog.cli.messages import show_error
from crannog.model.errors import CrannogError

force_option = click.option("-f", "--force", is_flag=True, help="Do not ask first.")
# For a verb that asks nothing, so that a script can pass it to any.
needless_force_option = click.option("-f", "--force", is_flag=True, hidden=True, expose_value=False)


def for_each(names: tuple[str, ...], action: Callable[[str], object]) -> int:
    """One failure does not spare the rest. Returns the exit code."""
    failures = 0
    for name in names:
        try:
            action(name)
        except CrannogError as error:
            show_error(error)
            failures += 1
    return min(failures, 1)


def confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise click.UsageError(f"{question} There is no terminal to ask on; --force says yes.")
    click.confirm(question, abort=True, err=True)
