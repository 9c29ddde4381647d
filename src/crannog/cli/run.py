"""`crannog run`: a command in a sandbox of its own, or a shell in one that is kept."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import signal
from datetime import UTC, datetime
from typing import Any

import click

from crannog import (
    Client,
    CommandInterruptedError,
    ConflictError,
    CrannogError,
    Sandbox,
    SandboxNotFoundError,
    UnauthenticatedError,
    UnreachableError,
)
from crannog.cli.attach import join
from crannog.cli.console import run_command
from crannog.cli.create import create_arguments, sandbox_options
from crannog.cli.execute import SHELL, CommandLine
from crannog.cli.messages import say
from crannog.cli.options import command_options
from crannog.model import codec
from crannog.sdk.arguments import image_reference, parse_mounts, refuse_on_server
from crannog.sdk.client import default_client
from crannog.sdk.command import command_spec
from crannog.sdk.sync.api import Api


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
    client = default_client()
    refuse_on_server(client, (*paths, *options["mounts"]))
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
    if client.server:
        _leave_on_hang_up(sandbox.name)
    began, is_in_reach = datetime.now(UTC), True
    try:
        code = run_command(sandbox.name, spec, stdin=has_input, tty=tty)
        if code is None:  # Detached, perhaps from a server that is out of reach.
            kept, client.patience = True, 0
        return code
    except CommandInterruptedError:  # Its files and output may still be wanted.
        kept = True
        raise
    except (UnreachableError, UnauthenticatedError, KeyboardInterrupt, OSError) as error:
        is_in_reach = not _has_lost_touch(error, client)
        if not is_in_reach:
            _say_how_to_return(sandbox.name)
        raise
    finally:
        if is_in_reach:
            _explain_blocks(sandbox, began, kept)
        if is_in_reach and not kept:
            sandbox.delete()


def _has_lost_touch(error: BaseException, client: Client) -> bool:
    """With the sandbox, or with a terminal that hung up on a run that a server can finish."""
    if isinstance(error, OSError):
        return bool(client.server) and error.errno == errno.EIO
    return any(isinstance(each, UnreachableError | UnauthenticatedError) for each in (error, error.__cause__))


def _leave_on_hang_up(name: str) -> None:
    """A laptop that is closed or shut down must not end what runs on a server."""

    def leave(number: int, _frame: object) -> None:
        _say_how_to_return(name)
        os._exit(128 + number)

    for number in (getattr(signal, "SIGHUP", signal.SIGTERM), signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)


def _say_how_to_return(name: str) -> None:
    with contextlib.suppress(OSError, RuntimeError):  # The terminal is gone, or a write was interrupted.
        say(f"{name} is kept; `crannog attach {name}` returns to it")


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
    # A server's names are shared by a workspace, and its keys are each member's own.
    client = default_client()
    member = Api(client).call("GET", "/v1/me")["member"] if client.server else None
    identity |= {"member": member} if member else {}
    digest = hashlib.sha256(codec.encode(sorted(identity.items()))).hexdigest()
    place = member or (os.path.basename(mounts[0].source) if mounts else "")
    name = f"shell-{re.sub(r'[^A-Za-z0-9_.]+', '-', place)[:40]}".strip("-")
    with contextlib.suppress(SandboxNotFoundError):
        # Another member's sandbox may have the name and not be visible.
        if member or Sandbox.get(name).last_seen.key != f"shell:{digest}":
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
