"""`crannog pause`, `stop`, `ttl` and `prune`."""

from __future__ import annotations

import time
from typing import Any

import click

from crannog import Sandbox, SandboxNotFoundError
from crannog.cli.display import json_option, show_json
from crannog.cli.messages import printable, say
from crannog.cli.options import complete_sandbox, memory_option, on_timeout_option, sandbox_argument
from crannog.cli.removal import confirm, for_each, force_option
from crannog.cli.sandboxes.sandboxes import filter_options
from crannog.model import codec
from crannog.model.sandbox import Inactive, OnTimeout
from crannog.sdk.client import default_client
from crannog.sdk.paths import sandbox_path, with_query
from crannog.sdk.sync.api import Api

names_argument = click.argument(
    "names", metavar="SANDBOX...", nargs=-1, required=True, shell_complete=complete_sandbox
)


@click.command()
@names_argument
def pause(names: tuple[str, ...]) -> int:
    """Freeze sandboxes: no CPU, processes kept.

    Any use wakes one.
    """
    return for_each(names, lambda name: Sandbox.get(name).pause())


@click.command()
@names_argument
@memory_option
def stop(names: tuple[str, ...], memory: bool | None) -> int:
    """Hibernate sandboxes: no memory, files kept.

    Any use wakes one. On gvisor its processes go on; elsewhere, what was started with --restart starts again.
    """
    return for_each(names, lambda name: Sandbox.get(name).hibernate(memory=memory))


@click.command()
@sandbox_argument
@click.argument("duration", metavar="[[+]DURATION | off]", required=False)
@on_timeout_option
def ttl(sandbox: str, duration: str | None, on_timeout: OnTimeout | None) -> None:
    """Show, set or extend a sandbox's time to live.

    \b
      crannog ttl web 2h
      crannog ttl web +30m
    """
    found = Sandbox.get(sandbox)
    if duration or on_timeout:
        duration = {"off": "0", None: "+0"}.get(duration, duration or "")
        found.set_ttl(duration.removeprefix("+"), extend=duration.startswith("+"), on_timeout=on_timeout)
    info = found.last_seen
    if not info.expires_at:
        return click.echo(f"{info.name} has no time to live")
    left, moment = (
        round(info.expires_at.timestamp() - time.time()),
        f"{info.expires_at.astimezone():%Y-%m-%d %H:%M:%S %Z}",
    )
    if left <= 0:
        return click.echo(f"{info.name} expired at {moment}")
    verb = "stops" if info.on_timeout == "stop" else "is deleted"
    return click.echo(
        f"{info.name} {verb} in {left // 3600}:{left // 60 % 60:02}:{left % 60:02}, at {moment}"
    )


@click.command()
@filter_options
@click.option("-n", "--dry-run", is_flag=True, help="Only name them.")
@force_option
@json_option
def prune(dry_run: bool, force: bool, as_json: bool, **filters: Any) -> None:
    """Destroy paused, failed and destroyed sandboxes.

    It names them first, with any Git work that only they hold. One that is used meanwhile is spared.
    """
    api = Api(default_client())
    found = codec.convert(api.call("GET", with_query("/v1/inactive", **filters)), list[Inactive])
    if as_json:
        show_json(found)
    for item in () if as_json else found:
        marks = "".join(click.style(f"\n    ! {printable(work)}", fg="yellow") for work in item.unsaved)
        click.echo(f"{item.sandbox.name} ({item.sandbox.status}){marks}")
    if not found:
        return say("nothing to prune")
    if dry_run:
        return None
    if not force:
        confirm(f"Destroy these {len(found)}, with their files?")
    for item in found:
        try:
            if not api.call("POST", with_query(f"{sandbox_path(item.sandbox.id)}/prune", token=item.token)):
                say(f"{item.sandbox.name} has been used since, and is kept")
        except SandboxNotFoundError:
            continue
    return None
