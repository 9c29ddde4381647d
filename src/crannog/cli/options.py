"""Arguments and options that several verbs share."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from crannog.model.errors import CrannogError

F = TypeVar("F", bound=Callable[..., Any])


def combined(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def complete_sandbox(ctx: click.Context, _param: click.Parameter, start: str) -> list[str]:
    from crannog import Client, Sandbox
    from crannog.cli.cloud import use_cloud
    from crannog.sdk.local_daemon import is_listening

    with contextlib.suppress(CrannogError):
        if ctx.find_root().params.get("cloud"):
            use_cloud()
        if Client().url or is_listening(Client().home):  # A press of Tab starts no daemon.
            return [
                sandbox.name
                for sandbox in Sandbox.list(status=("running", "paused", "failed"))
                if sandbox.name.startswith(start)
            ]
    return []


def parse_variables(_ctx: click.Context, _param: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (item.partition("=") for item in items):
        if not equals and name not in os.environ:
            raise click.BadParameter(f"{name} has no value, and is not set here either.")
        variables[name] = value if equals else os.environ[name]
    return variables


def split_rules(words: tuple[str, ...]) -> tuple[str, ...]:
    """Commas part hosts, except in a rule with methods or a path, where they have a meaning."""
    return tuple(
        rule.strip()
        for word in words
        for rule in ([word] if re.search(r"[^, ] +[^, ]|/[^0-9]", word) else word.strip(", ").split(","))
    )


secret_option = click.option(
    "--secret", "secrets", multiple=True, metavar="NAME", help="Give it this secret."
)
memory_option = click.option(
    "--memory/--no-memory", default=None, help="Insist on its processes, or do without. Default: if possible."
)
sandbox_argument = click.argument("sandbox", shell_complete=complete_sandbox)
env_option = click.option(
    "-e",
    "--env",
    multiple=True,
    metavar="NAME[=VALUE]",
    callback=parse_variables,
    help="Set a variable, or pass on your own.",
)
on_timeout_option = click.option(
    "--on-timeout", type=click.Choice(["stop", "delete"]), help="What expiry does. Default: stop."
)
command_options = combined(
    click.option("-w", "--cwd", "--workdir", metavar="DIR", help="Start here, not in /workspace."),
    click.option("-u", "--user", help="Run as this user, such as root."),
    click.option("--timeout", metavar="DURATION", help="Kill it after this long, and exit with 124."),
)
