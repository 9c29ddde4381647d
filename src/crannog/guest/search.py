"""Finding files by name and by content. Each function runs in a worker."""

from __future__ import annotations

import fnmatch
import os
import re
import signal
import stat

from crannog.guest.files import is_own_memory, open_regular
from crannog.guest.worker import Channel
from crannog.model import wire
from crannog.model.errors import InvalidRequestError, TooLargeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    Matcher = Callable[[str], object]

MAX_RESULTS = 100_000
MAX_SECONDS = 120
_MAX_LINE = 2000
_BLOCK = 1 << 20
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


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
        found = _matches(open_regular(path), expression)
        return {"items": list(_limited(_match(path, number, line) for number, line in found))}
    return {"items": list(_limited(_matches_beneath(path, _matcher(request["include"]), expression)))}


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


def _matcher(pattern: str) -> Matcher:
    return re.compile(fnmatch.translate(pattern)).match


def _entries(directory: str | int) -> list[os.DirEntry[str]]:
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
            yield from _expand(entry.path, rest) if rest else (os.path.normpath(entry.path),)


def _matches_beneath(directory: str, include: Matcher, expression: re.Pattern[str]) -> Iterator[wire.Json]:
    try:
        parent = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return
    try:
        if is_own_memory(os.readlink(f"/proc/self/fd/{parent}")):
            return
        for entry in _entries(parent):
            if entry.is_dir(follow_symlinks=False):
                yield from _matches_beneath(os.path.join(directory, entry.name), include, expression)
            elif entry.is_file(follow_symlinks=False) and include(entry.name):
                try:
                    for number, line in _matches(os.open(entry.name, _OPEN, dir_fd=parent), expression):
                        yield _match(os.path.normpath(os.path.join(directory, entry.name)), number, line)
                except OSError:
                    continue
    finally:
        os.close(parent)


def _match(path: str, number: int, line: str) -> wire.Json:
    return {"path": path, "line": number, "text": line[:_MAX_LINE]}


def _matches(descriptor: int, expression: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    """It closes the descriptor."""
    try:
        number = 1
        for block in _blocks(descriptor):
            if number == 1 and block.find(b"\0", 0, 8192) >= 0:
                return
            text = block.decode(errors="replace").replace("\r\n", "\n")
            if expression.search(text):  # Most blocks are ruled out without looking at each line.
                for index, line in enumerate(text.removesuffix("\n").split("\n"), number):
                    if expression.search(line):
                        yield index, line
            if len(block) >= _BLOCK:
                number += block.count(b"\n")
    finally:
        os.close(descriptor)


def _blocks(descriptor: int) -> Iterable[bytes]:
    """Of whole lines. Only the last is shorter than `_BLOCK`."""
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        return ()
    size = status.st_size  # Files of /proc and /sys state one that they do not have.
    if 0 < size < _BLOCK and len(whole := os.pread(descriptor, size + 1, 0)) == size:
        return (whole,)
    return _read_blocks(descriptor)


def _read_blocks(descriptor: int) -> Iterator[bytes]:
    with open(descriptor, "rb", closefd=False) as file:
        while block := file.read(_BLOCK):
            if len(block) < _BLOCK:
                yield block
                return
            yield block + file.readline(16 * _BLOCK)
