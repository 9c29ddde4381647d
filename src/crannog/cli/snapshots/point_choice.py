"""Which restore points, and which paths in them, the words after `diff` or `restore` mean."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import PurePath

from crannog.cli.messages import printable
from crannog.model.errors import InvalidRequestError, NotFoundError
from crannog.model.snapshots import Change
from crannog.model.units import format_duration
from crannog.sdk.sync.restore_point import RestorePoint

Choice = list[tuple[RestorePoint, list[str]]]

LISTED = "One is saved when an agent starts on a directory. `crannog restore ls` lists them."


def named(points: list[RestorePoint], word: str) -> list[RestorePoint]:
    """The point with that id, or a sandbox's newest of each directory. The sandbox may be gone."""
    owners = [each for point in points for each, name in point.info.sandboxes.items() if word in (each, name)]
    found = [point for point in points if point.id == word or set(owners[-1:]) & point.info.sandboxes.keys()]
    return _newest(found)


def choose(points: list[RestorePoint], words: tuple[str, ...]) -> Choice:
    """The first word may name a point or a sandbox. The rest are paths, and tell the directory if none is."""
    if words and (found := named(points, words[0])):
        return narrowed(found, words[1:])
    found = _newest([point for point in points if point.info.before == "start"])
    choice: dict[RestorePoint, list[str]] = {}
    for word in words or (".",):
        if not (place := _locate(found, word)):
            raise NotFoundError(f"There is no restore point of {word if words else os.getcwd()}.", LISTED)
        choice.setdefault(place[0], []).extend(place[1:] if words else ())
    return list(choice.items())


def narrowed(points: list[RestorePoint], words: tuple[str, ...]) -> Choice:
    """A path may also be as the sandbox saw it."""
    choice: dict[RestorePoint, list[str]] = {}
    for word in words:
        seen = [
            (point, os.path.relpath(path, point.info.target))
            for point in points
            if (path := PurePath("/workspace", word)).is_relative_to(point.info.target)
        ]
        if not (place := _locate(points, word) or (seen[0] if seen and word else None)):
            raise InvalidRequestError(
                f"{word!r} is not in {', '.join(each.info.directory for each in points)}."
            )
        choice.setdefault(place[0], []).append(place[1])
    return list(choice.items()) or [(point, []) for point in points]


def age(point: RestorePoint) -> str:
    return format_duration(time.time() - point.info.created_at.timestamp())


def listing(changes: Iterable[Change]) -> list[str]:
    """What changed inside a `.git` is one line."""
    lines: list[tuple[str, str]] = []
    folded: dict[str, int] = {}
    for change in changes:
        repository, inside, _ = f"/{change.path}".partition("/.git/")
        if inside:
            folded[f"{repository}/.git/"[1:]] = folded.get(f"{repository}/.git/"[1:], 0) + 1
        else:
            lines.append((change.path, change.kind[0].upper()))
    lines += [(f"{path} ({count} inside)", "M") for path, count in folded.items()]
    return [f"{letter} {printable(path)}" for path, letter in sorted(lines)]


def _newest(points: list[RestorePoint]) -> list[RestorePoint]:
    return list({point.info.directory: point for point in points}.values())


def _locate(points: list[RestorePoint], word: str) -> tuple[RestorePoint, str] | None:
    """The innermost directory that holds the path. A link is followed only to get into one."""
    for path in (os.path.abspath(word), os.path.realpath(word)) if word else ():
        if holders := [point for point in points if PurePath(path).is_relative_to(point.info.directory)]:
            return max(holders, key=lambda point: len(point.info.directory)), path
    return None
