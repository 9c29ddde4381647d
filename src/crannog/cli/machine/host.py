"""`crannog diagnose` and `crannog daemon`."""

from __future__ import annotations

import os

import click

from crannog.cli.cloud import require_local
from crannog.cli.display import json_option, show_json
from crannog.cli.messages import as_typed, printable
from crannog.cli.removal import confirm, force_option
from crannog.model import codec
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError
from crannog.model.home import daemon_log
from crannog.sdk.client import default_client
from crannog.sdk.local_daemon import is_listening
from crannog.sdk.sync.api import Api

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_NOT_RUNNING = 3  # As systemctl has it.


@click.command()
@json_option
def diagnose(as_json: bool) -> int:
    """Check what this host or the server offers, and print each fix."""
    client = default_client()
    try:
        checks = codec.convert(Api(client).call("GET", "/v1/diagnosis"), list[Check])
    except CrannogError as error:
        checks = [Check("server" if client.server else "daemon", "failed", error.message, error.hint)]
    if as_json:
        show_json(checks)
    for check in () if as_json else checks:
        status = click.style(f"{check.status:<8}", fg=_COLOURS[check.status])
        click.echo(f"{status} {check.name:<16} {printable(check.detail)}")
        if check.fix:
            click.echo(f"{'':<26}fix: {printable(as_typed(check.fix))}")
    return int(any(check.status == "failed" for check in checks))


@click.group()
def daemon() -> None:
    """Start, stop or look at the local daemon.

    Any other verb starts it by itself. Of these, only `stop` can act on a server.
    """


@daemon.command()
def start() -> None:
    """Start it, if it is not running."""
    require_local("daemon start")
    Api(default_client()).call("GET", "/healthz")


@daemon.command()
@click.option(
    "--purge", is_flag=True, help="Delete every sandbox and image, so that its home can be removed."
)
@force_option
def stop(purge: bool, force: bool) -> None:
    """Hibernate what runs, and leave no process, mount or cgroup."""
    client = default_client()
    if purge and not force:
        confirm(f"Delete every sandbox{f' on {client.url}' if client.url else ''}, with its files?")
    # Sandboxes outlive a daemon that was killed, and only a new one can stop them.
    left_behind = os.path.join(client.home, "sandboxes" if purge else "watchdog.pid")
    if client.server or is_listening(client.home) or os.path.exists(left_behind):
        Api(client).stop_daemon("purge" if purge else "hibernate")


@daemon.command()
@click.pass_context
def restart(ctx: click.Context) -> None:
    """Start it anew, with your present settings. Sandboxes keep running."""
    require_local("daemon restart")
    if is_listening(default_client().home):
        Api(default_client()).stop_daemon("keep")
    ctx.invoke(start)


@daemon.command()
@json_option
def status(as_json: bool) -> int:
    """Say whether it runs. The exit code is 3 if not."""
    require_local("daemon status")
    home = default_client().home
    health = Api(default_client()).call("GET", "/healthz") if is_listening(home) else {}
    if as_json:
        show_json({"running": bool(health), "home": home} | health)
    else:
        click.echo(
            f"running (pid {health['pid']}, version {health['version']}, home {home})"
            if health
            else "stopped"
        )
    return 0 if health else _NOT_RUNNING


@daemon.command("logs")
def show_logs() -> None:
    """Print its log."""
    require_local("daemon logs")
    path = daemon_log(default_client().home)
    if os.path.exists(path):
        with open(path, errors="replace") as log:
            click.echo("".join(f"{printable(line.rstrip())}\n" for line in log), nl=False)
