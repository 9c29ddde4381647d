"""`crannog workspace`: a server's tenants and their quotas."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click
import msgspec

from crannog import NotFoundError, Quota, Workspace, WorkspaceInfo
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.options import combined
from crannog.cli.removal import confirm, force_option
from crannog.model.units import format_bytes, parse_bytes

_PARSERS: dict[str, Callable[[str], float]] = {
    "sandboxes": int,
    "memory": parse_bytes,
    "disk": parse_bytes,
    "creates_per_second": float,
}
_quota_options = combined(
    click.option("--sandboxes", metavar="N|none", help="Live at once; hibernated ones do not count."),
    click.option("--memory", metavar="AMOUNT|none", help="The sum of the live ones' sizes."),
    click.option("--disk", metavar="AMOUNT|none", help="The sum of all sandboxes' disks, and snapshots."),
    click.option("--creates-per-second", metavar="N|none"),
)


def _quota(earlier: Quota, options: dict[str, Any]) -> Quota:
    changes = {}
    for name, text in options.items():
        try:
            if text is not None:
                changes[name] = None if text.lower() == "none" else _PARSERS[name](text)
        except ValueError:
            hint = f"--{name.replace('_', '-')}"
            raise click.BadParameter(f"{text!r} is not an amount, or `none`.", param_hint=hint) from None
    return msgspec.structs.replace(earlier, **changes)


@click.group()
def workspace() -> None:
    """Make workspaces, and set their quotas.

    A workspace has its own members, sandboxes, secrets, rules, profiles and images.
    """


@workspace.command()
@click.argument("name")
@click.option("--admin", default="admin", show_default=True, help="The name of its first admin.")
@_quota_options
def create(name: str, admin: str, **options: Any) -> None:
    """Make one, and print the one-time link for its first admin."""
    click.echo(Workspace().create_workspace(name, admin=admin, quota=_quota(Quota(), options)))


@workspace.command()
@click.argument("name")
@click.argument("member", default="admin")
def invite(name: str, member: str) -> None:
    """Print a link for an admin of one, such as one that has locked itself out."""
    click.echo(Workspace().invite_admin(name, member))


@workspace.command()
@click.argument("name")
@_quota_options
def quota(name: str, **options: Any) -> None:
    """Change one's quota. What is not given is kept."""
    if all(value is None for value in options.values()):
        raise click.UsageError("Say what to change, such as --sandboxes 50. `workspace ls` shows quotas.")
    found = {each.name: each.quota for each in Workspace().workspaces()}
    if name not in found:
        raise NotFoundError(f"There is no workspace {name!r}.", f"Use {', '.join(found)}.")
    Workspace().set_quota(name, _quota(found[name], options))


@workspace.command()
@json_option
def ls(as_json: bool) -> None:
    """List them, with what each uses of its quota."""
    found = Workspace().workspaces()
    if as_json:
        return show_json(found)
    return show_table(["NAME", "SANDBOXES", "MEMORY", "DISK", "CREATES/S"], [_row(each) for each in found])


def _row(info: WorkspaceInfo) -> list[str]:
    def share(name: str, show: Callable[[int], str]) -> str:
        most = getattr(info.quota, name)
        return show(getattr(info.used, name)) + ("" if most is None else f" of {show(most)}")

    rate = info.quota.creates_per_second
    amounts = [share("sandboxes", str), share("memory", format_bytes), share("disk", format_bytes)]
    return [info.name, *amounts, f"{rate:g}" if rate else "-"]


@workspace.command()
@click.argument("name")
@force_option
def rm(name: str, force: bool) -> None:
    """Delete one that has no sandboxes, snapshots, images or profiles left."""
    if not force:
        confirm(f"Delete {name}, with its members, keys, secrets and audit log?")
    Workspace().delete_workspace(name)
