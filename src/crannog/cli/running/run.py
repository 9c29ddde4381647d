"""`crannog run`: a command in a sandbox of its own, or a shell or an agent in one that is kept."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
from datetime import UTC, datetime
from typing import Any

import click

from crannog import (
    Client,
    CommandInterruptedError,
    CrannogError,
    Process,
    Sandbox,
    UnauthenticatedError,
    UnreachableError,
)
from crannog.cli.messages import say
from crannog.cli.options import command_options
from crannog.cli.running.attach import join
from crannog.cli.running.console import run_command
from crannog.cli.running.execute import SHELL
from crannog.cli.running.kept_sandbox import find_or_create, keyed
from crannog.cli.running.run_line import SHELL_AGENT, Line, RunCommand
from crannog.cli.sandboxes.create import create_arguments, sandbox_options
from crannog.sdk.arguments import parse_mounts, refuse_on_server
from crannog.sdk.client import default_client
from crannog.sdk.command import command_spec


@click.command(cls=RunCommand, options_metavar="[OPTIONS] [AGENT] [PATH[:ro]]...")
@click.argument("words", metavar="[-- ARGS]", nargs=-1, type=click.Path(readable=False))
@click.option("--clone", is_flag=True, help="Work on a copy of the first PATH, a Git project.")
@click.option("--model", help="The agent's model.")
@click.option("-t/-T", "--tty/--no-tty", default=None, help="Give it a terminal. Default: if you have one.")
@click.option("-i", "--interactive", is_flag=True, hidden=True, expose_value=False)
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print the sandbox's id.")
@command_options
@sandbox_options
def run(
    words: Line,
    clone: bool,
    tty: bool | None,
    detach: bool,
    cwd: str | None,
    user: str | None,
    timeout: str | None,
    **options: Any,
) -> int | None:
    """Run a command, a shell or an agent in a new sandbox.

    A command's sandbox is deleted afterwards, unless it has a --name. A shell's or an agent's is kept,
    and the same line returns to it. The first PATH is shared as /workspace; nothing else of yours is.
    On a server it is cloned, and `crannog pull` brings the work back.

    \b
      crannog run -- python -V
      crannog run .:ro -- pytest
      crannog run shell .
      crannog run claude . -- -p "fix the tests"
    """
    line, client = words, default_client()
    has_input = _may_read_input()
    tty = has_input and os.isatty(0) and os.isatty(1) if tty is None else tty
    variables = options.pop("env")
    command_spec(
        line.arguments, cwd, variables, user, timeout
    )  # A mistake is found before a sandbox is made.
    if clone and not line.paths:
        raise click.UsageError("--clone needs the PATH of a project, such as `.`.")
    clone |= bool(client.server and line.agent and line.paths)
    kept = bool(line.agent or detach or options["name"] or options["key"])
    began, sandbox = datetime.now(UTC), _sandbox_for(line, clone, options)
    try:
        if clone:
            _clone(sandbox, line.paths[0])
        if (tty or detach) and (process := _at_work(sandbox, line, detach)):
            if not detach:
                return join(sandbox, process)
            click.echo(sandbox.id)
            return 0
        command, own_variables = _command_for(sandbox, line, clone)
    except (CrannogError, KeyboardInterrupt):
        # Only by this machine's clock can it be sure that the sandbox is new, and so holds nothing.
        if not kept or (
            not client.server and sandbox.last_seen.created_at >= began and not sandbox.processes()
        ):
            sandbox.delete()
        raise
    variables = own_variables | variables
    if detach:
        sandbox.spawn(
            command, pty=tty or bool(line.agent), cwd=cwd, env=variables, user=user, timeout=timeout
        )
        click.echo(sandbox.id)
        return 0
    return _follow(sandbox, command_spec(command, cwd, variables, user, timeout), has_input, tty, kept)


def _sandbox_for(line: Line, clone: bool, options: dict[str, Any]) -> Sandbox:
    refuse_on_server(default_client(), (*line.paths[clone:], *options["mounts"]))
    given, project = create_arguments(line.paths, options), None
    if clone:
        from crannog.sdk.clone_source import project_at, project_label

        git = project_at(line.paths[0])
        project = git.directory
        given["mounts"] = parse_mounts(given["mounts"])[1:]
        given["used_by"] = given.get("used_by", {}) | project_label(git)
    if line.agent in (None, SHELL_AGENT):
        return find_or_create(keyed(given, line.agent, None, project) if line.agent else given, given)
    from crannog.cli.running.agent_start import explaining_delay

    given["agent"] = line.agent
    with explaining_delay(
        f"getting {line.agent} ready; its first start installs it, which can take a minute"
    ):
        return find_or_create(keyed(given, given["agent"], line.revision, project), given)


def _clone(sandbox: Sandbox, path: str) -> None:
    from crannog.cli.running.agent_start import explaining_delay
    from crannog.sdk.sync.clone import clone_into

    with explaining_delay("cloning the project"):
        is_new = clone_into(sandbox, path, tell=say)
    if not is_new:
        say(f"{sandbox.name} goes on with the clone that it has, without your changes since")


def _at_work(sandbox: Sandbox, line: Line, detach: bool) -> Process | None:
    if line.agent not in (None, SHELL_AGENT):
        from crannog.cli.running.agent_start import at_work

        return at_work(sandbox, line.arguments)
    if not line.agent or detach or line.arguments or sandbox.last_seen.has_only_files:
        return None
    running = (each for each in reversed(sandbox.processes()) if each.last_seen.exit_code is None)
    return next((each for each in running if each.command == SHELL), None)


def _command_for(sandbox: Sandbox, line: Line, clone: bool) -> tuple[tuple[str, ...], dict[str, str]]:
    """With the variables that it needs."""
    project = parse_mounts(line.paths[0])[0].source if line.paths else "."
    if line.agent not in (None, SHELL_AGENT):
        from crannog.cli.running.agent_start import prepare

        launch = prepare(sandbox, line.arguments, project)
        return tuple(launch.command), launch.env
    as_shell = line.agent and (not line.arguments or line.arguments[0].startswith("-"))
    command = (*SHELL, *line.arguments) if as_shell else line.arguments
    if not clone:
        return command, {}
    from crannog.sdk.git_identity import git_identity

    return command, git_identity(project)


def _follow(sandbox: Sandbox, spec: dict[str, Any], has_input: bool, tty: bool, kept: bool) -> int | None:
    client = default_client()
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


def _explain_blocks(sandbox: Sandbox, since: datetime, kept: bool) -> None:
    with contextlib.suppress(CrannogError):
        if denials := [each for each in sandbox.denials() if each.last_seen >= since]:
            from crannog.cli.grants.policy import explain_blocks

            explain_blocks(denials, sandbox.name if kept else None)
