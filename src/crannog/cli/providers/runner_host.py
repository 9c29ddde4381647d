"""`crannog runner start` and `install`, which are typed on the runner's own machine."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from typing import Any

import click

from crannog.cli.messages import say
from crannog.cli.options import combined
from crannog.model import codec
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.home import local_home
from crannog.model.providers import ON_A_MACHINE
from crannog.model.runners import CREDENTIAL_FILE, REFUSED_EXIT_CODE, TOKEN_VARIABLE, RunnerOptions
from crannog.sdk.server import Address, read_authority

UNIT_NAME = "crannog-runner.service"

_UNIT = """\
[Unit]
Description=Crannog, a runner of sandboxes
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
{user}EnvironmentFile=-/etc/default/crannog-runner
ExecStart={command}
Restart=on-failure
RestartSec=2
# The server has refused its credential.
RestartPreventExitStatus={refused}
# Sandboxes and their watchdog outlive the runner.
KillMode=process
OOMPolicy=continue
TasksMax=infinity
LimitNOFILE=1048576
# Add no NoNewPrivileges, Protect*, Restrict* or SystemCallFilter: every sandbox would inherit them.

[Install]
WantedBy={target}
"""
_TOKEN_HINT = "`crannog runner add NAME` prints one."
_AS_ROOT = "# Naming the user sets HOME, where pip and npm keep their sources.\nUser=root\n"

_options = combined(
    click.option("--url", required=True, help="The server's address."),
    click.option(
        "--state",
        type=click.Path(file_okay=False),
        callback=lambda _ctx, _param, path: os.path.realpath(
            os.path.expanduser(path or f"{local_home()}-runner")
        ),
        help="The runner's directory. Default: ~/.local/share/crannog-runner.",
    ),
    click.option("--provider", type=click.Choice(ON_A_MACHINE), help="Default: the strongest on this host."),
    click.option("--ca", type=click.Path(dir_okay=False), help="Trust this authority for the server."),
    click.option(
        "--allow-private", multiple=True, metavar="CIDR[:PORT]", help="Let rules reach this private range."
    ),
    click.option("--trust-mirrors", is_flag=True, help="Let sandboxes use this host's own package mirrors."),
)


@click.command()
@_options
def start(**options: Any) -> None:
    """Run this machine as a runner. The first start needs CRANNOG_RUNNER_TOKEN.

    SIGTERM leaves sandboxes running for the next start; Ctrl+C stops them and keeps their files.
    """
    os.execv(sys.executable, _process(**options))


@click.command()
@_options
@click.option(
    "--unit", type=click.Path(dir_okay=False), help="Where to write it. Default: among systemd's own."
)
def install(unit: str | None, **options: Any) -> int:
    """Spend the token in CRANNOG_RUNNER_TOKEN, and write a systemd unit that starts the runner."""
    process, is_root = _process(**options, enrol_only=True), os.geteuid() == 0
    words = [sys.executable, "-P", "-m", "crannog", "runner", "start"]
    words += ["--url", Address(options["url"]).url, "--state", options["state"]]
    words += ["--ca", os.path.abspath(options["ca"])] if options["ca"] else []
    words += [f"--allow-private={each}" for each in options["allow_private"]]
    words += ["--provider", options["provider"]] if options["provider"] else []
    text = unit_text(words + ["--trust-mirrors"] * options["trust_mirrors"], is_root=is_root)
    if TOKEN_VARIABLE in os.environ and (code := subprocess.run(process, check=False).returncode):
        return code
    folder = "/etc/systemd/system" if is_root else os.path.expanduser("~/.config/systemd/user")
    path = os.path.abspath(unit or os.path.join(folder, UNIT_NAME))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    click.echo(path)
    systemctl = "systemctl" if is_root else "loginctl enable-linger && systemctl --user"
    say(f"to start it: {systemctl} enable --now {shlex.quote(path if unit else UNIT_NAME)}")
    return 0


def unit_text(words: list[str], *, is_root: bool) -> str:
    return _UNIT.format(
        user=_AS_ROOT * is_root,
        command=" ".join(map(_quoted, words)),
        refused=REFUSED_EXIT_CODE,
        target="multi-user.target" if is_root else "default.target",
    )


def _quoted(word: str) -> str:
    """As systemd reads a command line."""
    if not word.isprintable():
        raise InvalidRequestError(f"{word!r} cannot be written into a unit.")
    word = word.replace("%", "%%").replace("$", "$$")
    return word if re.fullmatch(r"[\w/.:=@+-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _process(url: str, state: str, ca: str | None, **more: Any) -> list[str]:
    if sys.platform != "linux":
        raise UnsupportedError("A runner runs on Linux only.")
    is_enrolled = os.path.exists(os.path.join(state, CREDENTIAL_FILE))
    if not is_enrolled and (state == local_home() or os.path.exists(os.path.join(state, "heartbeat"))):
        raise InvalidRequestError(
            f"{state} is a daemon's or a server's.", "Give the runner a --state of its own."
        )
    options = RunnerOptions(Address(url).url, read_authority(ca) if ca else None, **more)
    if token := os.environ.pop(TOKEN_VARIABLE, "").strip("\ufeff \t\r\n"):
        if not re.fullmatch(r"crnrun_[0-9a-f]{48}", token):
            raise InvalidRequestError(f"{TOKEN_VARIABLE} does not hold a runner's token.", _TOKEN_HINT)
        os.environ[TOKEN_VARIABLE] = token
    elif not is_enrolled:
        raise InvalidRequestError(f"The first start needs a token in {TOKEN_VARIABLE}.", _TOKEN_HINT)
    return [sys.executable, "-P", "-m", "crannog.daemon.runner", state, codec.encode(options).decode()]
