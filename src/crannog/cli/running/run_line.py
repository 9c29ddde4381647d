"""The words of `crannog run`: which name an agent, which are paths, and which are the command."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

import click

from crannog.cli.running.execute import CommandLine
from crannog.model.errors import ForbiddenError, NotFoundError
from crannog.sdk.client import default_client
from crannog.sdk.paths import named_path
from crannog.sdk.sync.api import Api

SHELL_AGENT = "shell"

# Known without asking, so that they mean the same beside a directory of that name.
_BUILT_IN = (SHELL_AGENT, "claude", "codex", "gemini")


class Line(NamedTuple):
    """`revision` is the active one of a managed agent."""

    agent: str | None
    revision: int | None
    paths: tuple[str, ...]
    arguments: tuple[str, ...]


class RunCommand(CommandLine):
    """It leaves the `Line` in `words`. After an agent's name, options may stand anywhere."""

    def options_anywhere(self, args: list[str]) -> bool:
        return self._has_agent or "--" in args or SHELL_AGENT in args

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._has_agent = False
        rest = super().parse_args(ctx, list(args))
        if ctx.resilient_parsing:
            return rest
        agent, revision = _agent_in(ctx.params["words"], ctx.meta["after_dashes"])
        if agent and not self.options_anywhere(args):
            self._has_agent = True
            ctx.params.clear()
            rest = super().parse_args(ctx, list(args))
        words, after_dashes = ctx.params["words"][bool(agent) :], ctx.meta["after_dashes"]
        count = after_dashes if after_dashes is not None else 0 if agent else len(words)
        if not agent and not count:
            raise click.UsageError("Say what to run: `crannog run -- COMMAND` or `crannog run shell`.")
        ctx.params["words"] = Line(agent, revision, words[: len(words) - count], words[len(words) - count :])
        return rest


def _agent_in(words: tuple[str, ...], after_dashes: int | None) -> tuple[str | None, int | None]:
    if not words or after_dashes == len(words) or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", words[0]):
        return None, None
    if words[0] in _BUILT_IN:
        return words[0], None
    if after_dashes and os.path.isdir(words[0]) and not words[-after_dashes].startswith("-"):
        return None, None
    try:
        return words[0], Api(default_client()).call("GET", named_path("agent", words[0]))["active"]
    except (NotFoundError, ForbiddenError):
        return None, None
