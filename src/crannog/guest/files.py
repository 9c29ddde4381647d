"""Reading, writing and arranging files. Each function runs in a worker."""

from __future__ import annotations

import errno
import os
import shutil
import stat

from crannog.guest.worker import Channel
from crannog.model import wire
from crannog.model.errors import FileError
from crannog.model.pack import pack, walk
from crannog.model.unpack import unpack
from crannog.model.whole_file import replacing, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_LAST_DATE = 253402300799  # The end of the year 9999.


def read(channel: Channel, path: str, _request: wire.Json) -> None:
    descriptor = open_regular(path)
    channel.event({"size": os.fstat(descriptor).st_size})
    while piece := os.read(descriptor, wire.CHUNK):
        channel.send(piece)


def write(channel: Channel, path: str, request: wire.Json) -> None:
    replace(path, channel.receive(), request.get("mode"), {})


def replace(
    path: str, pieces: Iterator[bytes | memoryview], mode: int | None, attributes: dict[str, bytes]
) -> None:
    if path.endswith("/"):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    real = os.path.realpath(path) if os.path.islink(path) else path
    try:
        old = os.stat(real)
    except FileNotFoundError:
        old = None
    if old:
        _require_regular(path, old)
        if not os.access(real, os.W_OK):
            os.open(real, os.O_WRONLY)  # For the kernel's own word on why not.
    parent, name = os.path.split(real)
    try:
        if not old and not os.path.isdir(parent):
            os.makedirs(parent, exist_ok=True)
        with replacing(os.open(parent, os.O_PATH | os.O_DIRECTORY), name) as descriptor:
            for piece in pieces:
                write_all(descriptor, piece)
            for attribute, value in attributes.items():
                os.setxattr(descriptor, attribute, value)
            if old and os.geteuid() == 0:
                os.fchown(descriptor, old.st_uid, old.st_gid)
            os.fchmod(descriptor, mode if mode is not None else old.st_mode & 0o777 if old else 0o644)
    except OSError as error:
        error.filename = path
        raise


def describe(_channel: Channel, path: str, _request: wire.Json) -> wire.Json:
    return describe_path(path)


def list_directory(_channel: Channel, path: str, _request: wire.Json) -> wire.Json:
    entries, given, shown = [], os.path.join(path, ""), os.path.join(os.path.normpath(path), "")
    for name in sorted(os.listdir(path)):
        try:
            entries.append(_described(given + name, shown + name, name))
        except FileNotFoundError:
            continue
    return {"items": entries}


def make_directory(_channel: Channel, path: str, _request: wire.Json) -> None:
    os.makedirs(path, exist_ok=True)


def move(_channel: Channel, path: str, request: wire.Json) -> None:
    target = request["to"]
    os.lstat(path)
    os.makedirs(os.path.dirname(target.rstrip("/")), exist_ok=True)
    try:
        os.rename(path, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise FileError(f"Cannot move {path} to {target}: {error.strerror}.") from None
        if os.path.isdir(target) and not os.path.islink(target):
            os.rmdir(target)  # As rename would have it; shutil would move into it.
        shutil.move(path, target)


def remove(_channel: Channel, path: str, request: wire.Json) -> None:
    path = path.rstrip("/") or "/"
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    elif request["recursive"]:
        shutil.rmtree(path)
    elif os.listdir(path):
        raise FileError(f"{path} is a directory that is not empty.", "Remove it with recursive=True.")
    else:
        os.rmdir(path)


def download(channel: Channel, path: str, request: wire.Json) -> None:
    refuse_own_memory(os.path.realpath(path))
    sizes = (status.st_size for *_, status in walk(path) if stat.S_ISREG(status.st_mode))
    channel.event({"size": sum(sizes) if request["measure"] else 0})
    for chunk in pack(path):
        channel.send(chunk)


def upload(channel: Channel, path: str, request: wire.Json) -> None:
    unpack(channel.receive(), path, request["name"])


def open_regular(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        _require_regular(path, os.fstat(descriptor))
        refuse_own_memory(os.readlink(f"/proc/self/fd/{descriptor}"))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _require_regular(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        raise FileError(f"{path} is {kind}.")


def is_own_memory(real: str) -> bool:
    """A worker is a copy of the guest, and the kernel lets any process look into itself."""
    return f"{real}/".startswith(f"/proc/{os.getpid()}/")


def refuse_own_memory(real: str) -> None:
    if is_own_memory(real):
        raise FileError("/proc/self cannot be read as a file.", "Read it with a command.")


def describe_path(path: str) -> wire.Json:
    shown = os.path.normpath(path)
    return _described(path, shown, os.path.basename(shown))


def _described(path: str, shown: str, name: str) -> wire.Json:
    status = os.lstat(path)
    return {
        "path": shown,
        "name": name,
        "type": _TYPES.get(stat.S_IFMT(status.st_mode), "other"),
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "uid": status.st_uid,
        "gid": status.st_gid,
        "modified_at": min(max(status.st_mtime, 0), _LAST_DATE),
        "target": os.readlink(path) if stat.S_ISLNK(status.st_mode) else None,
    }
