"""`crannog snapshot`, `fork` and `diff`."""

from __future__ import annotations

import time

import click

from crannog import Sandbox, Snapshot
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.options import complete_sandbox, memory_option, sandbox_argument
from crannog.cli.removal import needless_force_option
from crannog.model.units import format_bytes, format_duration


class _SnapshotVerbs(click.Group):
    """`crannog snapshot web` is short for `crannog snapshot create web`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_short = args and args[0] not in self.commands and not args[0].startswith("-")
        return super().parse_args(ctx, ["create", *args] if is_short else args)


@click.group(cls=_SnapshotVerbs)
def snapshot() -> None:
    """Save a sandbox's files, to start others from.

    \b
      crannog snapshot web ready
      crannog create --snapshot ready
    """


@snapshot.command("create")
@sandbox_argument
@click.argument("given", metavar="[NAME]", required=False)
@click.option("--name", help="The same as NAME.")
@click.option("--memory", is_flag=True, help="With its running processes.")
def take(sandbox: str, given: str | None, name: str | None, memory: bool) -> None:
    """Take one, and print its id."""
    click.echo(Sandbox.get(sandbox).snapshot(given or name, memory=memory).id)


@snapshot.command("ls")
@json_option
def show(as_json: bool) -> None:
    """List them."""
    found = [each.info for each in Snapshot.list()]
    if as_json:
        return show_json(found)
    rows = [
        [
            info.name,
            info.sandbox or "-",
            info.image,
            format_bytes(info.size),
            "-" if info.memory is None else format_bytes(info.memory),
            format_duration(time.time() - info.created_at.timestamp()),
        ]
        for info in found
    ]
    return show_table(["NAME", "SANDBOX", "IMAGE", "SIZE", "MEMORY", "AGE"], rows)


@snapshot.command("rm")
@click.argument("names", metavar="SNAPSHOT...", nargs=-1, required=True)
@needless_force_option
def remove(names: tuple[str, ...]) -> None:
    """Delete them. Sandboxes that started from one keep their files."""
    for found in [Snapshot.get(name) for name in names]:
        found.delete()


@snapshot.command("export")
@click.argument("name", metavar="SNAPSHOT")
@click.argument("file", type=click.Path(dir_okay=False))
def export(name: str, file: str) -> None:
    """Write one to a tar file."""
    Snapshot.get(name).export(file)


@snapshot.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option("--name", help="In place of the name that it had.")
def load(file: str, name: str | None) -> None:
    """Read one from an exported file, and print its id."""
    click.echo(Snapshot.load(file, name).id)


@click.command()
@sandbox_argument
@click.argument("given", metavar="[COUNT]", type=int, required=False)
@click.option("-n", "--count", default=1, help="The same as COUNT.")
@memory_option
def fork(sandbox: str, given: int | None, count: int, memory: bool | None) -> None:
    """Create sandboxes with this one's files, and print their ids.

    Each gets its own copy of a writable host directory. On gvisor they have its processes too.
    """
    forks = Sandbox.get(sandbox).fork(count if given is None else given, memory=memory)
    click.echo("\n".join(each.id for each in forks))


@click.command()
@click.argument("words", metavar="[SANDBOX|POINT] [PATH]...", nargs=-1, shell_complete=complete_sandbox)
@click.option("--since", metavar="SNAPSHOT|POINT", help="In place of its start.")
@click.option("-p", "--patch", is_flag=True, help="Show how the host directories' files differ.")
@json_option
def diff(words: tuple[str, ...], since: str | None, patch: bool, as_json: bool) -> None:
    """List the files that were added, modified or deleted.

    Those in a host directory are compared with its restore point, which is saved when an agent starts.
    With no SANDBOX, it is the directory that holds the PATHs, or that you are in.
    """
    from crannog.cli.snapshots.changes import show_changes

    if patch and as_json:
        raise click.UsageError("Give either --patch or --json.")
    show_changes(words, since, patch, as_json)
