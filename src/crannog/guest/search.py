"""Finding files by name and by content. Each function runs in a worker."""

from __future__ import annotations

import fnmatch
import os
import re
import signal

from crannog.guest.files import open_regular
from crannog.guest.worker import Channel
from crannog.model import wire
from crannog.model.errors import CrannogError, InvalidRequestError, TooLargeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_RESULTS = 100_000
MAX_SECONDS = 120
_MAX_LINE = 2000
_BLOCK = 1 << 20


def glob(_channel: Channel, path: str, request: wire.Json) -> wire.Json:
    pattern = request["pattern"]
    os.stat(path)
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    return {"items": sorted(set(_limited(_expand("/" if pattern.startswith("/") else path, parts))))}


def grep(_channel: Channel, path: str, request: wire.Json) -> wire.Json:
    try:
        expression = re.compile(
            request["pattern"], re.MULTILINE | (re.IGNORECASE if request["ignore_case"] else 0)
        )
    except re.error as error:
        raise InvalidRequestError(f"The pattern is not a regular expression: {error}.") from None
    if not os.path.isdir(path):
        return {"items": list(_limited(_matches(open_regular(path), path, expression)))}
    return {"items": list(_limited(_matches_beneath(path, request["include"], expression)))}


def _limited(results: Iterator[object]) -> Iterator[object]:
    def give_up(*_: object) -> None:
        raise TooLargeError(f"The search took more than {MAX_SECONDS} s.", "Narrow the path or the pattern.")

    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(MAX_SECONDS)
    for count, result in enumerate(results):
        if count == MAX_RESULTS:
            raise TooLargeError(
                f"There are more than {MAX_RESULTS:,} matches.", "Narrow the path or the pattern."
            )
        yield result


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return []


def _expand(directory: str, parts: list[str]) -> Iterator[str]:
    """The standard glob follows links under `**`, and so never ends in a tree with a loop."""
    if not parts:
        if os.path.lexists(directory):
            yield os.path.normpath(directory)
        return
    part, rest = parts[0], parts[1:]
    if not re.search(r"[*?[]", part):
        yield from _expand(os.path.join(directory, part), rest)
        return
    if part == "**":
        yield from _expand(directory, rest or ["*"])
    for entry in _entries(directory):
        if part == "**":
            if entry.is_dir(follow_symlinks=False):
                yield from _expand(entry.path, parts)
        elif fnmatch.fnmatchcase(entry.name, part):
            yield from _expand(entry.path, rest)


def _matches_beneath(directory: str, include: str, expression: re.Pattern[str]) -> Iterator[wire.Json]:
    for entry in _entries(directory):
        if entry.is_dir(follow_symlinks=False):
            yield from _matches_beneath(entry.path, include, expression)
        elif entry.is_file(follow_symlinks=False) and fnmatch.fnmatchcase(entry.name, include):
            try:
                yield from _matches(open_regular(entry.path), os.path.normpath(entry.path), expression)
            except TooLargeError:
                raise
            except (OSError, CrannogError):
                continue


def _matches(descriptor: int, path: str, expression: re.Pattern[str]) -> Iterator[wire.Json]:
    with open(descriptor, "rb") as file:
        number = 1
        while block := file.read(_BLOCK) + file.readline(16 * _BLOCK):
            if number == 1 and b"\0" in block[:8192]:
                return
            text = block.decode(errors="replace").replace("\r\n", "\n")
            if expression.search(text):  # Most blocks are ruled out without looking at each line.
                for index, line in enumerate(text.removesuffix("\n").split("\n")):
                    if expression.search(line):
                        yield {"path": path, "line": number + index, "text": line[:_MAX_LINE]}
            number += text.count("\n")
