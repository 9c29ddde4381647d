"""`crannog ssh`."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import click

from crannog.cli import ssh_proxy
from crannog.cli.messages import say
from crannog.cli.options import complete_sandbox
from crannog.cli.running import ssh_config
from crannog.cli.running.execute import CommandLine
from crannog.model.errors import UnsupportedError
from crannog.model.home import local_home
from crannog.sdk.client import default_client


@click.command(cls=CommandLine)
@click.argument("sandbox", required=False, shell_complete=complete_sandbox)
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("-u", "--user", help="Log in as this user, such as root.")
@click.option("-t", "--tty", is_flag=True, help="Give the command a terminal.")
@click.option("--setup", is_flag=True, help="Make `ssh NAME.crannog` work, by a block in your SSH config.")
@click.option("--remove", is_flag=True, help="Take that block out again.")
@click.option(
    "--config", type=click.Path(dir_okay=False), help="The file for that block. Default: ~/.ssh/config."
)
def ssh(
    sandbox: str | None,
    command: tuple[str, ...],
    user: str | None,
    tty: bool,
    setup: bool,
    remove: bool,
    config: str | None,
) -> int:
    """Log in to a sandbox with SSH, or set up ssh, scp and editors.

    \b
      crannog ssh web
      crannog ssh web -- ls -l
      crannog ssh --setup && scp notes.txt web.crannog:
    """
    home, side = local_home(), "cloud" if default_client().server else "local"
    if setup or remove:
        if sandbox:
            raise click.UsageError("--setup and --remove are for all sandboxes, and take no name.")
        file = Path(config or "~/.ssh/config").expanduser()
        if remove:
            _remove(file)
        else:
            _set_up(file, home, side)
        return 0
    if config:
        raise click.UsageError("--config goes with --setup or --remove.")
    if not sandbox:
        raise click.UsageError("Name a sandbox, or give --setup.")
    if command and command[0].startswith("-"):
        raise click.UsageError(f"Put {command[0]} before the sandbox's name, or `--` before the command.")
    flags = [*(["-l", user] if user else []), *(["-tt"] if tty else [])]
    flags += [f"-o{option}" for option in ssh_config.options(home, side)]
    line = [shlex.join(command)] if len(command) > 1 else command  # One word is a shell line.
    return _run_ssh(["-F", os.devnull, *flags, "--", ssh_proxy.host_of(sandbox, side), *line])


def _set_up(file: Path, home: str, side: str) -> None:
    ssh_config.write_block(file, ssh_config.options(home, side))
    place, other = ("the server", "local") if side == "cloud" else ("this machine", "cloud")
    say(f"{file} is set up: `ssh NAME.crannog` reaches sandboxes of {place}; see also NAME.{other}.crannog")


def _remove(file: Path) -> None:
    say(f"removed the block from {file}" if ssh_config.remove_block(file) else f"{file} has no Crannog block")


def _run_ssh(arguments: list[str]) -> int:
    program = shutil.which("ssh")
    if not program:
        raise UnsupportedError(
            "There is no `ssh` on PATH.", "Install OpenSSH's client, or use `crannog exec`."
        )
    if os.name != "nt":  # There, exec does not keep the console.
        os.execv(program, ["ssh", *arguments])
    return subprocess.call([program, *arguments])
