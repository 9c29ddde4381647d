"""`crannog ls`, `inspect` and `rm`."""

from __future__ import annotations

import contextlib
import time
from typing import Any, get_args

import click
import msgspec

from crannog import ForbiddenError, Sandbox, SandboxInfo, Workspace
from crannog.cli.display import json_option, needless_json_option, show_json, show_table
from crannog.cli.options import combined, complete_sandbox, sandbox_argument
from crannog.cli.removal import confirm, for_each, force_option
from crannog.model.sandbox import Status
from crannog.model.units import format_bytes, format_duration
from crannog.sdk.client import default_client
from crannog.sdk.paths import sandbox_path
from crannog.sdk.sync.api import Api

filter_options = combined(
    click.option(
        "--status", multiple=True, type=click.Choice(get_args(Status)), help="Only those in this status."
    ),
    click.option("--profile", "--preset", help="Only those of this profile."),
    click.option("--label", multiple=True, metavar="KEY[=VALUE]", help="Only those with this label."),
)


@click.command()
@filter_options
@click.option("-a", "--all", is_flag=True, hidden=True, expose_value=False)
@click.option("-q", "--quiet", is_flag=True, help="Print only ids.")
@json_option
def ls(quiet: bool, as_json: bool, **filters: Any) -> None:
    """List sandboxes.

    A destroyed one stays listed for a minute.
    """
    found = [sandbox.last_seen for sandbox in Sandbox.list(**filters)]
    if as_json:
        show_json(found)
    elif quiet:
        click.echo("".join(f"{info.id}\n" for info in found), nl=False)
    else:
        is_remote = bool(default_client().url)  # A server's sandboxes have owners, and share no directories.
        show_table(
            [
                "NAME",
                "STATUS",
                "SIZE",
                "IMAGE",
                "BRANCH",
                "ACTIVE",
                "OWNER" if is_remote else "WORKSPACE",
                "USED BY",
            ],
            [_row(info, is_remote) for info in found],
        )


def _row(info: SandboxInfo, is_remote: bool) -> list[str]:
    size = info.size
    return [
        info.name,
        info.state,
        f"{size.cpus:g} CPU, {format_bytes(size.memory)}" if size.name == "custom" else size.name,
        info.snapshot or info.image,
        info.branch or "-",
        f"{format_duration(time.time() - info.last_active_at.timestamp())} ago",
        info.owner
        if is_remote
        else ", ".join(mount.source + ":ro" * mount.read_only for mount in info.mounts) or "-",
        ", ".join(f"{key}={value}" for key, value in info.used_by.items()) or "-",
    ]


@click.command()
@sandbox_argument
@needless_json_option
def inspect(sandbox: str) -> None:
    """Print all about a sandbox as JSON, with its processes."""
    found = Sandbox.get(sandbox)
    details = msgspec.structs.asdict(found.last_seen)
    if found.last_seen.status == "running":
        with contextlib.suppress(ForbiddenError):  # Another member's is only described.
            details |= {
                "processes": [process.last_seen for process in found.processes()],
                "denials": found.denials(),
            }
    show_json(details)


@click.command()
@click.argument("names", metavar="[SANDBOX]...", nargs=-1, shell_complete=complete_sandbox)
@filter_options
@click.option("-a", "--all", "everything", is_flag=True, help="Every sandbox of yours.")
@click.option("--everyones", "others", is_flag=True, help="On a server, other members' too.")
@force_option
def rm(names: tuple[str, ...], everything: bool, others: bool, force: bool, **filters: Any) -> int:
    """Delete sandboxes and their files, by name or by filter."""
    if bool(names) == (everything or any(filters.values())):
        raise click.UsageError("Give either names, or filters or --all.")
    if not names:
        matching = [each for each in Sandbox.list(**filters) if each.last_seen.status != "destroyed"]
        if default_client().url and not others:  # An operator's --all must not take the whole team's work.
            me = Workspace().me().member
            matching = [each for each in matching if each.last_seen.owner == me]
        if matching and not force:
            confirm(f"Delete {', '.join(sandbox.name for sandbox in matching)}, with their files?")
        names = tuple(sandbox.id for sandbox in matching)
    return for_each(names, lambda name: Api(default_client()).call("DELETE", sandbox_path(name)))
