"""Showing the plan of an environment file, and asking for approval. Its text must not steer the terminal."""

from __future__ import annotations

import sys
from collections import Counter

import click

from crannog import InvalidRequestError
from crannog.cli.messages import printable, say
from crannog.sdk.envfile.deployment import Deployment
from crannog.sdk.envfile.plan import Item, Plan

OUTDATED = "the file has changed since the sandbox was made; `crannog env rm` and `create` apply all of it"


def described(items: list[Item]) -> str:
    """Every line of an item that needs approval starts with `!`, where no text of the file can stand."""
    width = max(len(item.field) for item in items)
    lines = []
    for item in items:
        first, *rest = map(printable, item.text.rstrip("\n").split("\n"))
        mark = "!" if item.risk else " "
        lines.append(f"{mark} {item.field:{width}}  {f'[{item.risk}] ' if item.risk else ''}{first}")
        lines += [f"{mark} {'':{width}}  | {line}" for line in rest]
    return "\n".join(lines)


def summary(plan: Plan) -> str:
    return ", ".join(f"{risk} ({count})" for risk, count in Counter(plan.risks).items())


def seek_approval(deployment: Deployment, plan: Plan, *, is_new: bool, yes: bool, remember: bool) -> None:
    """Returns only if the plan may be applied. A yes by flag is not remembered."""
    is_needed = deployment.needs_approval(plan)
    if is_new or is_needed:
        click.echo(described(plan.items), err=True)
    if is_needed and not yes:
        if not sys.stdin.isatty():
            raise InvalidRequestError(
                f"The lines marked ! need approval, and there is no terminal to ask on: {summary(plan)}.",
                "Nothing was done. If you trust the file, --auto-approve says yes.",
            )
        if not click.confirm(f"Approve the lines marked ! - {summary(plan)}?", err=True):
            raise InvalidRequestError("The plan was not approved, so nothing was done.")
        deployment.remember(plan, host_commands=remember)
    if not is_new and deployment.is_outdated(plan):
        say(OUTDATED)


def show_setup_output(text: str) -> None:
    click.echo(
        "\n".join(printable(line.rstrip("\r").expandtabs()) for line in text.split("\n")), nl=False, err=True
    )
