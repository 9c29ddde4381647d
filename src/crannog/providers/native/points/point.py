"""A restore point on disk: a directory with a manifest, and the pieces that hold the files' contents.

A large file is a piece of its own. Small ones lie together, since making a file takes longer than filling
it. Points share a piece by a hard link, so removing a point's directory frees just what no other needs.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
from collections.abc import Callable, Iterator

from crannog.model.wire import CHUNK
from crannog.providers.native.layer_jobs import next_data
from crannog.providers.native.points.tree import LARGE, Item, Items

MANIFEST = "manifest"

_FICLONE = 0x40049409


class Point:
    def __init__(self, path: str) -> None:
        self.directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._open: tuple[str, int] | None = None

    @functools.cached_property
    def items(self) -> Items:
        with open(os.open(MANIFEST, os.O_RDONLY, dir_fd=self.directory), "rb") as file:
            return {path: Item(*fields) for path, fields in json.loads(file.read().decode()).items()}

    def read(self, item: Item) -> bytes:
        return os.pread(self._piece(item), item.size, item.offset) if item.size else b""

    def matches(self, item: Item, file: int) -> bool:
        """`file` has the item's size."""
        if item.size < LARGE:
            return self.read(item) == os.pread(file, item.size, 0)
        piece = self._piece(item)
        return all(
            os.pread(piece, CHUNK, at) == os.pread(file, CHUNK, at) for at in _data(item.size, piece, file)
        )

    def copy_to(self, item: Item, file: int) -> None:
        if item.size < LARGE:
            _write_at(file, self.read(item), 0)
        else:
            copy_large(self._piece(item), file, item.size)

    def _piece(self, item: Item) -> int:
        if not self._open or self._open[0] != item.place:
            descriptor = os.open(item.place, os.O_RDONLY, dir_fd=self.directory)
            if self._open:
                os.close(self._open[1])
            self._open = item.place, descriptor
        return self._open[1]


def copy_large(source: int, target: int, size: int, spend: Callable[[int], object] = int) -> None:
    """Holes stay holes. `spend` is told of the bytes before they are written."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(target, _FICLONE, source)
        return os.ftruncate(target, size)
    position = 0
    while (position := next_data(source, position)) < size:
        end = min(os.lseek(source, position, os.SEEK_HOLE), size)
        for at in range(position, end, CHUNK):
            data = os.pread(source, min(CHUNK, end - at), at)
            spend(len(data))
            _write_at(target, data, at)
        position = end
    return os.ftruncate(target, size)


def _data(size: int, *files: int) -> Iterator[int]:
    """The starts of the chunks that are not holes in all the files. One sparse file could take hours."""
    position = 0
    while (position := min(next_data(file, position) for file in files)) < size:
        yield position
        position += CHUNK


def _write_at(file: int, data: bytes, position: int) -> None:
    while data:
        written = os.pwrite(file, data, position)
        data, position = data[written:], position + written
