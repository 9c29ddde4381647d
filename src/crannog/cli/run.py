"""`crannog run`: a command in a sandbox of its own, or a shell in one that is kept."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
from datetime import UTC, datetime
from typing import Any

import click

from crannog import (
    CommandInterruptedError,
    ConflictError,
    CrannogError,
    Sandbox,
    SandboxNotFoundError,
    UnreachableError,
)
from crannog.cli.attach import join
from crannog.cli.console import run_command
from crannog.cli.create import create_arguments, sandbox_options
from crannog.cli.execute import SHELL, CommandLine
from crannog.cli.options import command_options
from crannog.model import codec
from crannog.sdk.arguments import image_reference, parse_mounts
from crannog.sdk.command import command_spec


class _RunLine(CommandLine):
    def options_anywhere(self, args: list[str]) -> bool:
        return "--" in args or "shell" in args


@click.command(cls=_RunLine, options_metavar="[OPTIONS] [shell] [PATH[:ro]]...")
@click.argument("words", metavar="[-- ARGS]", nargs=-1, type=click.Path(readable=False))
@click.option("-t/-T", "--tty/--no-tty", default=None, help="Give it a terminal. Default: if you have one.")
@click.option("-i", "--interactive", is_flag=True, hidden=True, expose_value=False)
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print the sandbox's id.")
@command_options
@sandbox_options
@click.pass_context
def run(
    ctx: click.Context,
    /,
    words: tuple[str, ...],
    tty: bool | None,
    detach: bool,
    cwd: str | None,
    user: str | None,
    timeout: str | None,
    **options: Any,
) -> int | None:
    """Run a command or a shell in a new sandbox.

    A command's sandbox is deleted afterwards, unless it has a --name. A shell's is kept, and the
    same line returns to it. The first PATH is shared as /workspace; nothing else of yours is.

    \b
      crannog run -- python -V
      crannog run .:ro -- pytest
      crannog run shell .
    """
    is_shell, paths, arguments = _split(words, ctx.meta["after_dashes"])
    as_shell = is_shell and (not arguments or arguments[0].startswith("-"))
    command = (*SHELL, *arguments) if as_shell else arguments
    has_input = _may_read_input()
    tty = has_input and os.isatty(0) and os.isatty(1) if tty is None else tty
    variables = options.pop("env")
    spec = command_spec(command, cwd, variables, user, timeout)
    wanted = create_arguments(paths, options)
    kept = is_shell or detach or "name" in wanted or "key" in wanted
    sandbox = _find_or_create(_for_shell(wanted) if is_shell else wanted)
    if detach:
        sandbox.spawn(command, pty=tty or is_shell, cwd=cwd, env=variables, user=user, timeout=timeout)
        click.echo(sandbox.id)
        return 0
    if is_shell and tty and not arguments and sandbox.last_seen.kept != "disk":
        shells = [
            each for each in sandbox.processes() if each.command == SHELL and each.last_seen.exit_code is None
        ]
        if shells:
            return join(sandbox, shells[-1])
    began = datetime.now(UTC)
    try:
        code = run_command(sandbox.name, spec, stdin=has_input, tty=tty)
        kept |= code is None
        return code
    except (CommandInterruptedError, UnreachableError):  # Its files and output may still be wanted.
        kept = True
        raise
    finally:
        _explain_blocks(sandbox, began, kept)
        if not kept:
            sandbox.delete()


def _may_read_input() -> bool:
    """A job in the background is stopped if it reads from its terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError as error:
        return error.errno != errno.EBADF


def _split(words: tuple[str, ...], after_dashes: int | None) -> tuple[bool, tuple[str, ...], tuple[str, ...]]:
    is_shell = words[:1] == ("shell",) and after_dashes != len(words)
    if after_dashes is None:
        after_dashes = 0 if is_shell else len(words)
    paths, arguments = words[is_shell : len(words) - after_dashes], words[len(words) - after_dashes :]
    if not is_shell and not arguments:
        raise click.UsageError("Say what to run: `crannog run -- COMMAND` or `crannog run shell`.")
    return is_shell, paths, arguments


def _for_shell(wanted: dict[str, Any]) -> dict[str, Any]:
    """The same directories and options make the same key, and so find the same sandbox."""
    if "name" in wanted or "key" in wanted:
        return wanted
    mounts = parse_mounts(wanted.get("mounts", ()))
    identity = wanted | {
        "mounts": mounts,
        "image": image_reference(wanted.get("image", "host")),
        "wait": None,
    }
    digest = hashlib.sha256(codec.encode(sorted(identity.items()))).hexdigest()
    place = re.sub(r"[^A-Za-z0-9_.]+", "-", os.path.basename(mounts[0].source))[:40] if mounts else ""
    name = f"shell-{place}".strip("-")
    with contextlib.suppress(SandboxNotFoundError):
        if Sandbox.get(name).last_seen.key != f"shell:{digest}":
            name += f"-{digest[:6]}"
    return wanted | {"key": f"shell:{digest}", "name": name}


def _find_or_create(wanted: dict[str, Any]) -> Sandbox:
    """A name that is taken means that sandbox, unless this line asks for more than it may have."""
    try:
        return Sandbox.create(**wanted)
    except ConflictError:
        if not wanted.keys() <= {"name", "mounts", "wait"} or "name" not in wanted:
            raise
        existing = Sandbox.get(wanted["name"])
        if "mounts" in wanted and set(parse_mounts(wanted["mounts"])) != set(existing.last_seen.mounts):
            raise
        return existing


def _explain_blocks(sandbox: Sandbox, since: datetime, kept: bool) -> None:
    with contextlib.suppress(CrannogError):
        if denials := [each for each in sandbox.denials() if each.last_seen >= since]:
            from crannog.cli.policy import explain_blocks

            explain_blocks(denials, sandbox.name if kept else None)
