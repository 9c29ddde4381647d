"""File operations with E2B's rules and facts: owners' names, metadata, links followed, parts of files."""

from __future__ import annotations

import contextlib
import os
import stat

from crannog.guest import files
from crannog.guest.accounts import names_by_id
from crannog.guest.worker import Channel
from crannog.model import wire
from crannog.model.errors import ConflictError, InvalidRequestError, TooLargeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

MAX_ENTRIES = 100_000
_METADATA = "user.e2b."


class Describer:
    def __init__(self) -> None:
        self._users, self._groups = names_by_id("/etc/passwd", 7), names_by_id("/etc/group", 4)

    def describe(self, path: str) -> wire.Json:
        entry = files.describe_path(path)
        entry["owner"] = self._users.get(entry["uid"], str(entry["uid"]))
        entry["group"] = self._groups.get(entry["gid"], str(entry["gid"]))
        with contextlib.suppress(OSError):  # A link to nothing, or a file system without attributes.
            if entry["target"] is not None:
                entry["resolved"] = files.describe_path(os.path.realpath(path, strict=True))
            entry["metadata"] = {
                name.removeprefix(_METADATA): os.fsdecode(os.getxattr(path, name))
                for name in os.listxattr(path)
                if name.startswith(_METADATA)
            }
        return entry


def describe(_channel: Channel, path: str, _request: wire.Json) -> wire.Json:
    return Describer().describe(path)


def list_tree(_channel: Channel, path: str, request: wire.Json) -> wire.Json:
    require_directory(path)
    describer, entries = Describer(), []

    def visit(directory: str, depth: int) -> None:
        for name in sorted(os.listdir(directory)):
            with contextlib.suppress(FileNotFoundError):
                entries.append(entry := describer.describe(os.path.join(directory, name)))
                if len(entries) > MAX_ENTRIES:
                    raise TooLargeError(f"{path} has more than {MAX_ENTRIES:,} entries.", "List less deep.")
                if depth > 1 and entry["type"] == "directory":
                    visit(os.path.join(directory, name), depth - 1)

    visit(path, request["depth"])
    return {"items": entries}


def make_directory(channel: Channel, path: str, request: wire.Json) -> wire.Json:
    try:
        os.makedirs(path)
    except FileExistsError:
        require_directory(path)
        raise ConflictError(f"The directory {path} exists already.") from None
    return describe(channel, path, request)


def move(channel: Channel, path: str, request: wire.Json) -> wire.Json:
    files.move(channel, path, request)
    return describe(channel, request["to"], request)


def remove(channel: Channel, path: str, _request: wire.Json) -> None:
    with contextlib.suppress(FileNotFoundError):
        files.remove(channel, path, {"recursive": True})


def read(channel: Channel, path: str, request: wire.Json) -> None:
    """`start` and `stop` are those of a slice. They count only where the size can be known beforehand."""
    with open(files.open_regular(path), "rb") as file:
        status, head = os.fstat(file.fileno()), file.read(wire.CHUNK)
        # Files of /proc and /sys state a size that they do not have.
        size = len(head) if len(head) < wire.CHUNK else status.st_size
        if size < len(head):
            channel.event({})
            while head:
                channel.send(head)
                head = file.read(wire.CHUNK)
            return
        start, stop, _ = slice(request["start"], request["stop"]).indices(size)
        channel.event({"size": size, "start": start, "stop": max(start, stop)})
        while start < stop:
            piece = head[start:stop] or os.pread(file.fileno(), min(stop - start, wire.CHUNK), start)
            if not piece:
                raise ConflictError(f"{path} became shorter while it was read.")
            channel.send(piece)
            start += len(piece)


def write(channel: Channel, path: str, request: wire.Json) -> wire.Json:
    attributes = {_METADATA + key: value.encode() for key, value in request["metadata"].items()}
    files.replace(path, channel.receive(), None, attributes)
    return describe(channel, path, request)


def compose(channel: Channel, path: str, request: wire.Json) -> wire.Json:
    def pieces() -> Iterator[bytes]:
        for source in sources:
            with open(files.open_regular(source), "rb", buffering=0) as file:
                while piece := file.read(wire.CHUNK):
                    yield piece

    sources = request["sources"]
    for source in sources:
        os.stat(source)
        if os.path.realpath(source) == os.path.realpath(path):
            raise InvalidRequestError(f"{source} is both a source and the destination.")
    files.replace(path, pieces(), None, {})
    for source in sources:
        with contextlib.suppress(FileNotFoundError):  # It may be named twice, in two ways.
            os.unlink(source)
    return describe(channel, path, request)


def require_directory(path: str) -> None:
    if not stat.S_ISDIR(os.stat(path).st_mode):
        raise InvalidRequestError(f"{path} is not a directory.")
