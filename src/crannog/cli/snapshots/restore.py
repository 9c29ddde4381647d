"""`crannog restore`."""

from __future__ import annotations

import click

from crannog.cli.cloud import require_local
from crannog.cli.display import json_option, show_json, show_table
from crannog.cli.messages import printable, say
from crannog.cli.removal import confirm, force_option
from crannog.cli.snapshots.point_choice import LISTED, age, choose, listing
from crannog.model.errors import NotFoundError, TooLargeError
from crannog.model.restore_points import Restored
from crannog.model.units import format_bytes
from crannog.sdk.sync.restore_point import RestorePoint

_SHOWN = 30


class _RestoreVerbs(click.Group):
    """`crannog restore web` is short for `crannog restore to web`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_long = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_long else ["to", *args])


@click.group(cls=_RestoreVerbs)
def restore() -> None:
    """Put a directory back as it was before an agent started.

    \b
      crannog restore                   the directory that you are in
      crannog restore src/app.py -f     only this, without asking
      crannog restore rp-0123456789ab   an earlier point, from `crannog restore ls`
    """


@restore.command("to")
@click.argument("words", metavar="[SANDBOX|POINT] [PATH]...", nargs=-1, type=click.Path(readable=False))
@force_option
@click.option("--no-undo", is_flag=True, help="Do not save the present state first.")
def put_back(words: tuple[str, ...], force: bool, no_undo: bool) -> int:
    """Restore. The word `to` can be left out.

    Files made since are removed, ignored ones and commits too. Git's hooks and config are left alone.
    """
    require_local("restore")
    has_failed = False
    for point, paths in choose(RestorePoint.list(), words):
        if not force and not _agreed(point, paths, no_undo):
            outcome = Restored([], [], {})
        else:
            outcome = point.restore(*paths, save_first=not no_undo)
        _report(point, outcome)
        has_failed |= bool(outcome.failed)
    return int(has_failed)


def _agreed(point: RestorePoint, paths: list[str], no_undo: bool) -> bool:
    """False if there is nothing to agree to."""
    try:
        lines = listing(point.diff(*paths))
    except TooLargeError as error:
        lines = [error.message]
    if lines:
        click.echo("\n".join(_first(lines)), err=True)
        ending = " This cannot be undone." if no_undo else ""
        confirm(f"Undo these changes of the last {age(point)} in {printable(point.info.directory)}?{ending}")
    return bool(lines)


def _report(point: RestorePoint, outcome: Restored) -> None:
    for path in _first(outcome.guarded):
        say(f"left as it is, for the sake of Git's config and hooks: {path}")
    for line in _first([f"{path}: {cause}" for path, cause in outcome.failed.items()]):
        say(f"not restored: {line}")
    if count := len(outcome.undone) + outcome.unlisted:
        undo = f"; `crannog restore {outcome.undo}` undoes this" if outcome.undo else ""
        say(f"restored {count:,} path{'s' * (count != 1)} in {point.info.directory}{undo}")
    elif not outcome.failed:
        say(f"nothing to restore since {point.id}, {age(point)} ago; `crannog restore ls` lists others")


def _first(lines: list[str]) -> list[str]:
    return lines[:_SHOWN] + [f"... and {len(lines) - _SHOWN:,} more"] * (len(lines) > _SHOWN)


@restore.command("ls")
@json_option
def show(as_json: bool) -> None:
    """List the restore points, oldest first."""
    require_local("restore")
    points = RestorePoint.list()
    if as_json:
        return show_json([point.info for point in points])
    rows = [
        [
            point.id,
            point.info.directory,
            ", ".join(dict.fromkeys(point.info.sandboxes.values())) or "a restore",
            f"{point.info.files:,}"
            + f" ({point.info.unreadable:,} unreadable)" * bool(point.info.unreadable),
            format_bytes(point.info.size),
            age(point),
        ]
        for point in points
    ]
    return show_table(["POINT", "DIRECTORY", "BEFORE", "FILES", "SIZE", "AGE"], rows)


@restore.command("rm")
@click.argument("names", metavar="[POINT]...", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Every one, of every directory.")
@force_option
def remove(names: tuple[str, ...], everything: bool, force: bool) -> None:
    """Delete restore points."""
    require_local("restore")
    if bool(names) == everything:
        raise click.UsageError("Give either points or --all.")
    points = {point.id: point for point in RestorePoint.list()}
    for name in names:
        if name not in points:
            raise NotFoundError(f"There is no restore point {name!r}.", LISTED)
    if everything and points and not force:
        confirm(f"Delete all {len(points)} restore points?")
    for name in dict.fromkeys(names) or points:
        points[name].delete()
