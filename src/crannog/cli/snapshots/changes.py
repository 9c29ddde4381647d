"""What `crannog diff` shows: a sandbox's own changes, and those in its host directories."""

from __future__ import annotations

import os
import posixpath
import sys

import click

from crannog import Change, InvalidRequestError, NotFoundError, Sandbox, SandboxNotFoundError
from crannog.cli.display import show_json
from crannog.cli.messages import printable, say
from crannog.cli.snapshots import point_choice
from crannog.sdk.client import default_client
from crannog.sdk.sync.restore_point import RestorePoint

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


def show_changes(words: tuple[str, ...], since: str | None, as_patch: bool, as_json: bool) -> None:
    points = [] if default_client().url else RestorePoint.list()
    earlier = [point for point in points if point.id == since]
    if sandbox := _sandbox(words, points):
        paths, own = words[1:], point_choice.named(points, sandbox.id)
        found = earlier or ([] if since else own)
        if not found and (paths or as_patch):
            hint = "`crannog pull` brings a clone's work here, where `git diff` shows it."
            raise InvalidRequestError(
                f"--patch and paths need a restore point, and {sandbox.name} has none.", hint
            )
        choice = point_choice.narrowed(found, paths)
    elif earlier:
        choice = point_choice.narrowed(
            earlier, words[1:] if words and point_choice.named(points, words[0]) else words
        )
    elif since:
        raise NotFoundError(f"There is no restore point {since!r}.", point_choice.LISTED)
    else:
        choice = point_choice.choose(points, words)
    if as_patch:
        return _show_patch("".join(point.patch(*paths) for point, paths in choice))
    changes = sandbox.diff(since) if sandbox and len(words) == 1 and not earlier else []
    for point, chosen in choice:
        top = point.info.target if sandbox else os.path.relpath(point.info.directory)
        changes += [
            Change(each.kind, posixpath.normpath(f"{top}/{each.path}")) for each in point.diff(*chosen)
        ]
    if sandbox and not choice and any(not mount.read_only for mount in sandbox.last_seen.mounts):
        say("host directories are left out: they are compared only with a restore point")
    if as_json:
        return show_json(sorted(changes, key=lambda change: change.path))
    return click.echo("".join(f"{line}\n" for line in point_choice.listing(changes)), nl=False)


def _sandbox(words: tuple[str, ...], points: list[RestorePoint]) -> Sandbox | None:
    """None if the first word means something else."""
    if not words or "/" in words[0] or words[0].startswith("."):
        return None
    try:
        return Sandbox.get(words[0])
    except SandboxNotFoundError:
        try:
            point_choice.choose(points, words[:1])
        except NotFoundError:
            pass
        else:
            return None
        raise


def _show_patch(patch: str) -> None:
    """Exact, for another program. A terminal gets nothing that could steer it."""
    if not sys.stdout.isatty():
        return click.echo(os.fsencode(patch), nl=False)
    lines = ("\t".join(map(printable, line.split("\t"))) for line in patch.split("\n")[:-1])
    return click.echo(
        "".join(f"{click.style(line, fg=_COLOURS.get(line[:1]))}\n" for line in lines), nl=False
    )
