"""Finds what has changed under the root, and writes it as steps that `applying` repeats.

A step is a line of JSON, and `data` is followed by its bytes. Steps name entries of one directory, so no
path is too long. Two streams, one after the other, are a stream. Unlike a tar it has deletions and holes.
"""

import errno
import hashlib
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
    found: Baseline = {}
    for path, name, status in _walk(""):
        found.setdefault(path, {})[name] = _stamp(status)
    return found


def size_since(before: Baseline) -> int:
    """A file with several names counts once."""
    return sum(
        status.st_blocks * 512 // (1 if stat.S_ISDIR(status.st_mode) else status.st_nlink or 1)
        for path, name, status in _walk("")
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
            yield _step("enter", name)
            yield first
            yield from steps
            yield _step("leave", _traits(".", status))
        os.chdir("..")

    def _entries(self, path: str) -> Iterator[bytes]:
        before = self._before.get(path, {})
        gone, directories = set(before), []
        for name, status in _listing(path):
            gone.discard(name)
            if stat.S_ISDIR(status.st_mode):
                directories.append(name)
            elif before.get(name) != _stamp(status) and (whole := _below(path, name)) not in self._left_out:
                yield from self._leaf(whole, name, status)
        for name in gone:
            yield _step("delete", name)
        for name in directories:
            if (whole := _below(path, name)) not in self._left_out:
                status = os.lstat(name)
                yield from self.directory(whole, name, status, before.get(name) != _stamp(status))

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
        if status.st_nlink > 1 and path.startswith("/"):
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


def _walk(path: str) -> Iterator[tuple[str, str, os.stat_result]]:
    """It may be changing meanwhile."""
    directories = []
    for name, status in _listing(path):
        yield path, name, status
        if stat.S_ISDIR(status.st_mode):
            directories.append(name)
    for name in directories:
        try:
            os.chdir(name)
        except OSError:
            continue
        yield from _walk(_below(path, name))
        os.chdir("..")


def _listing(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Of the working directory, without sockets and devices. It holds one entry at a time."""
    with os.scandir() as entries:
        for entry in entries:
            if path or f"/{entry.name}" not in MOUNTS:
                try:
                    status = os.lstat(entry.name)
                except FileNotFoundError:
                    continue
                if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO):
                    yield entry.name, status


def _below(path: str, name: str) -> str:
    """A digest stands for a long path, or memory would grow with the square of the depth."""
    whole = f"{path}/{name}"
    return whole if len(whole) < _MAX_LINK_PATH else hashlib.blake2s(os.fsencode(whole)).hexdigest()


def _stamp(status: os.stat_result) -> int:
    """No program can set a ctime. The inode tells apart files whose directories have changed places."""
    inode = 0 if stat.S_ISDIR(status.st_mode) else status.st_ino
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_mode, status.st_uid, status.st_gid, inode))


def _traits(name: str, status: os.stat_result) -> list[object]:
    attributes = {key: value.hex() for key, value in read_attributes(name).items()}
    return [status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, attributes]


def _step(*words: object) -> bytes:
    return json.dumps(words).encode() + b"\n"
