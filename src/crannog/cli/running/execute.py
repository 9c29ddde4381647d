"""`crannog exec`. It is run often, so it keeps to the SDK's lightest layer."""

from __future__ import annotations

import os

import click

from crannog.cli.options import command_options, env_option, sandbox_argument
from crannog.cli.running.console import run_command
from crannog.cli.session_names import in_sandbox_or_session
from crannog.sdk.command import command_spec

SHELL = ["/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}" "$@"', "shell"]


class CommandLine(click.Command):
    """Options may stand anywhere before `--`. Without it, they end at the first word that is no option."""

    def options_anywhere(self, args: list[str]) -> bool:
        return "--" in args

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.allow_interspersed_args = self.options_anywhere(args)
        ctx.meta["after_dashes"] = len(args) - args.index("--") - 1 if "--" in args else None
        return super().parse_args(ctx, args)


@click.command("exec", cls=CommandLine)
@sandbox_argument
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("-i", "--interactive", is_flag=True, help="Pass on standard input.")
@click.option("-t", "--tty", is_flag=True, help="Give it a terminal. Ctrl+\\ detaches.")
@click.option("-d", "--detach", is_flag=True, help="Leave it running, and print its id.")
@click.option("--restart", is_flag=True, help="With --detach: start it again after hibernation.")
@env_option
@command_options
def execute(
    sandbox: str,
    command: tuple[str, ...],
    interactive: bool,
    tty: bool,
    detach: bool,
    restart: bool,
    env: dict[str, str],
    cwd: str | None,
    user: str | None,
    timeout: str | None,
) -> int | None:
    """Run a command in a sandbox, or a shell.

    A session's name stands for its sandbox.

    \b
      crannog exec web -- ls -l
      crannog exec -it web -- python
    """
    if command and command[0].startswith("-"):
        raise click.UsageError(f"Put {command[0]} before the sandbox's name, or `--` before the command.")
    if restart and not detach:
        raise click.UsageError("--restart needs --detach.")
    if not command:
        command, interactive, tty = tuple(SHELL), True, tty or os.isatty(0)

    def run_in(reference: str) -> int | None:
        if not detach:
            spec = command_spec(command, cwd, env, user, timeout)
            return run_command(reference, spec, stdin=interactive, tty=tty)
        from crannog import Sandbox

        found = Sandbox.get(reference)
        click.echo(
            found.spawn(command, pty=tty, restart=restart, cwd=cwd, env=env, user=user, timeout=timeout).id
        )
        return 0

    return in_sandbox_or_session(sandbox, run_in)
