"""Finds what has changed under the root, and writes it as steps that `applying` repeats.

A step is a line of JSON, and `data` is followed by its bytes. Steps name entries of one directory, so no
path is too long. Two streams, one after the other, are a stream. Unlike a tar it has deletions and holes.
"""

import contextlib
import errno
import json
import os
import stat
from collections.abc import Iterator

from crannog.model.attributes import read_attributes
from crannog.model.wire import CHUNK
from crannog.providers.kubernetes.layout import KIT

Baseline = dict[str, dict[str, int]]  # For each directory, a stamp of each entry.

MOUNTS = ("/proc", "/sys", "/dev", KIT)
_MAX_LINK_PATH = 1000  # Characters, which PATH_MAX holds in any encoding.


def baseline() -> Baseline:
    return {path: {name: _stamp(status) for name, status in listed.items()} for path, listed in _walk("")}


def size_since(before: Baseline) -> int:
    return sum(
        status.st_blocks * 512
        for path, listed in _walk("")
        for name, status in listed.items()
        if before.get(path, {}).get(name) != _stamp(status)
    )


def since(before: Baseline, left_out: tuple[str, ...]) -> Iterator[bytes]:
    return _Comparison(before, left_out).directory("", ".", os.stat("/"), True)


class _Comparison:
    def __init__(self, before: Baseline, left_out: tuple[str, ...]) -> None:
        self._before = before
        self._left_out = left_out
        self._first_names: dict[tuple[int, int], str] = {}

    def directory(self, path: str, name: str, status: os.stat_result, has_changed: bool) -> Iterator[bytes]:
        os.chdir(name)
        steps = self._entries(path)
        if (first := next(steps, b"")) or has_changed:
            yield _step("enter", name) + first
            yield from steps
            yield _step("leave", _traits(".", status))
        os.chdir("..")

    def _entries(self, path: str) -> Iterator[bytes]:
        before, now = self._before.get(path, {}), _listing(path)
        for name in before.keys() - now.keys():
            yield _step("delete", name)
        for name, status in now.items():
            has_changed, whole = before.get(name) != _stamp(status), f"{path}/{name}"
            if whole in self._left_out:
                continue
            if stat.S_ISDIR(status.st_mode):
                yield from self.directory(whole, name, status, has_changed)
            elif has_changed:
                yield from self._leaf(whole, name, status)

    def _leaf(self, path: str, name: str, status: os.stat_result) -> Iterator[bytes]:
        inode = status.st_dev, status.st_ino
        if inode in self._first_names:
            yield _step("link", name, self._first_names[inode])
        elif stat.S_ISLNK(status.st_mode):
            yield _step("symlink", name, _traits(name, status), os.readlink(name))
        elif stat.S_ISFIFO(status.st_mode):
            yield _step("fifo", name, _traits(name, status))
        else:
            yield _step("file", name, _traits(name, status), status.st_size)
            yield from _content(name, status.st_size)
        if status.st_nlink > 1 and len(path) < _MAX_LINK_PATH:
            self._first_names.setdefault(inode, path)


def _content(name: str, size: int) -> Iterator[bytes]:
    descriptor, offset = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), 0
    try:
        while offset < size:
            offset = os.lseek(descriptor, offset, os.SEEK_DATA)
            length = min(CHUNK, os.lseek(descriptor, offset, os.SEEK_HOLE) - offset)
            piece = os.pread(descriptor, length, offset)
            yield _step("data", offset, len(piece))
            yield piece
            offset += length
    except OSError as error:
        if error.errno != errno.ENXIO:  # The rest is a hole.
            raise
    finally:
        os.close(descriptor)
    yield _step("end")


def _walk(path: str) -> Iterator[tuple[str, dict[str, os.stat_result]]]:
    """It may be changing meanwhile."""
    yield path, (listed := _listing(path))
    for name, status in listed.items():
        if stat.S_ISDIR(status.st_mode):
            try:
                os.chdir(name)
            except OSError:
                continue
            yield from _walk(f"{path}/{name}")
            os.chdir("..")


def _listing(path: str) -> dict[str, os.stat_result]:
    """Of the working directory, without sockets and devices."""
    found = {}
    for name in os.listdir():
        if path or f"/{name}" not in MOUNTS:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(name)
                if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO):
                    found[name] = status
    return found


def _stamp(status: os.stat_result) -> int:
    """No program can set a ctime. The inode tells apart files whose directories have changed places."""
    inode = 0 if stat.S_ISDIR(status.st_mode) else status.st_ino
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_mode, status.st_uid, status.st_gid, inode))


def _traits(name: str, status: os.stat_result) -> list[object]:
    attributes = {key: value.hex() for key, value in read_attributes(name).items()}
    return [status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, attributes]


def _step(*words: object) -> bytes:
    return json.dumps(words).encode() + b"\n"
