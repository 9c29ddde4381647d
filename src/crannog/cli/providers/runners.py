"""`crannog runner`."""

from __future__ import annotations

import sys
from typing import Any

import click

from crannog import Runner, RunnerInfo
from crannog.cli.cloud import use_cloud
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import say
from crannog.cli.options import combined
from crannog.cli.providers.runner_host import install, start
from crannog.cli.removal import for_each
from crannog.cli.sandboxes.create import parse_labels
from crannog.model.runners import TOKEN_VARIABLE
from crannog.sdk.client import default_client

_definition_options = combined(
    click.argument("name"),
    click.option("--for", "serves", multiple=True, metavar="workspace|TEAM", help="Whose sandboxes it runs."),
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=parse_labels,
        help="For --runner-label.",
    ),
)


@click.group(commands=[start, install])
@click.pass_context
def runner(ctx: click.Context) -> None:
    """Run sandboxes on machines of your own.

    \b
      crannog runner add office --for workspace
      CRANNOG_RUNNER_TOKEN=... crannog runner start --url https://crannog.example.com
    """
    if ctx.invoked_subcommand not in (start.name, install.name) and not _wants_help():
        use_cloud()  # Only a server has runners.


def _wants_help() -> bool:
    return not {"-h", "--help"}.isdisjoint(sys.argv)


@runner.command()
@_definition_options
def add(name: str, **definition: Any) -> None:
    """Print a one-time token for a new one."""
    _show_token(info := Runner.add(name, **definition))
    if not info.serves:
        say(f"it serves nobody until `crannog runner edit {name} --for workspace`")


def _show_token(info: RunnerInfo) -> None:
    click.echo(info.token)
    say(f"on its machine, with that in {TOKEN_VARIABLE}: crannog runner start --url {default_client().url}")


@runner.command()
@json_option
def ls(as_json: bool) -> None:
    """List them."""
    found = Runner.list()
    if as_json:
        return show_json(found)
    rows = [
        [
            each.name,
            each.status + ", draining" * (each.draining and each.status != "draining"),
            ", ".join(each.serves) or "nobody",
            str(each.sandboxes),
            ",".join(f"{key}={value}" for key, value in each.labels.items()) or "-",
            ", ".join(each.private) or "-",
            each.version or "-",
        ]
        for each in found
    ]
    return show_table(["NAME", "STATUS", "FOR", "SANDBOXES", "LABELS", "PRIVATE RANGES", "VERSION"], rows)


@runner.command()
@_definition_options
@click.option("--for-nobody", is_flag=True, help="Let it serve no one.")
@click.option("--unlabel", multiple=True, metavar="KEY", help="Remove a label.")
def edit(name: str, serves: tuple[str, ...], for_nobody: bool, **labels: Any) -> None:
    """Replace whom it serves, or add and remove labels."""
    if serves and for_nobody:
        raise click.UsageError("Give --for or --for-nobody, not both.")
    Runner.edit(name, serves=serves if serves or for_nobody else None, **labels)


@runner.command()
@click.argument("name")
@click.option("--undo", is_flag=True, help="Let it take sandboxes again.")
def drain(name: str, undo: bool) -> None:
    """Put no new sandboxes on it. Those that it has go on."""
    Runner.edit(name, draining=not undo)


@runner.command()
@click.argument("name")
def rotate(name: str) -> None:
    """Have it replace its credential. For a pending one, print a new token."""
    if (info := Runner.rotate(name)).token:
        _show_token(info)
    elif info.rotation_due:
        say(f"{name} is offline, and does so when it is back; `crannog runner revoke {name}` does not wait")


@runner.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End its credential and its link at once. Its sandboxes keep their files."""
    Runner.revoke(name)


@runner.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("-f", "--force", is_flag=True, help="Even with sandboxes or snapshots, which are lost.")
def rm(names: tuple[str, ...], force: bool) -> int:
    """Remove them."""
    return for_each(names, lambda name: Runner.delete(name, force=force))
