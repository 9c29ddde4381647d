"""A host directory that a sandbox may be changing. Every path is opened with no link followed."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import stat
import sys
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

from crannog.guest import linux
from crannog.model.errors import TooLargeError
from crannog.providers.native.git_guards import COMMONDIR, POINTS_AT_ITSELF
from crannog.providers.native.points.attributes import attributes_of

TOP = "."
MAX_ITEMS = 1_000_000
MAX_PATH_BYTES = 256 << 20
LARGE = 1 << 20  # A smaller file is stored whole, with its holes filled.

_MAX_ATTRIBUTE_BYTES = 128 << 20
_MAX_DIRECTORY_PATH = 3800  # Leaves room for a name within PATH_MAX.
_NOT_HELD = "?"  # For attributes that a scan has no room for. It differs from any that were saved.
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_KEPT_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)
# A file that is written again within one tick of its file system's clock keeps its times.
_FINE_TICK, _COARSE_TICK = 20_000_000, 2_000_000_000


class Item(NamedTuple):
    """`changed` is 0 where it proves nothing. `place` is a link's target, or a file's piece."""

    mode: int = 0
    uid: int = 0
    gid: int = 0
    modified: int = 0
    size: int = 0
    stored: int = 0
    inode: int = 0
    changed: int = 0
    shared_on: int = 0  # The device of a file that has other names.
    place: str = ""
    offset: int = 0
    attributes: str | None = None  # None where a manifest does not say.

    def is_untouched_since(self, earlier: Item) -> bool:
        return bool(self.changed) and (self.changed, self.inode, self.modified, self.size) == (
            earlier.changed,
            earlier.inode,
            earlier.modified,
            earlier.size,
        )


# What cannot be read. It is never compared, replaced or removed, and neither is anything beneath it.
UNREADABLE = Item()

Items = dict[str, Item]


def parent_of(path: str) -> str:
    return path.rpartition("/")[0] or TOP


def lineage(path: str) -> Iterator[str]:
    """The path, and each directory above it."""
    while path != TOP:
        yield path
        path = parent_of(path)
    yield TOP


def weight(text: str) -> int:
    """About its bytes in a manifest or a reply, where one character can take twelve."""
    return len(text) if text.isascii() and text.isprintable() else len(json.dumps(text))


def item_of(status: os.stat_result, now: int, target: str = "", attributes: str = "") -> Item:
    changed, size = status.st_ctime_ns, status.st_size
    is_settled = now - changed > (_FINE_TICK if changed % 1_000_000 else _COARSE_TICK)
    return Item(
        status.st_mode,
        status.st_uid,
        status.st_gid,
        status.st_mtime_ns,
        size,
        size if size < LARGE else min(size, status.st_blocks * 512),
        status.st_ino,
        changed * is_settled,
        status.st_dev if status.st_nlink > 1 else 0,
        target,
        attributes=attributes,
    )


def is_passing(name: str, mode: int, directory: int) -> bool:
    """Sockets, devices and the guards' placeholders belong to what runs now, and are in no restore point."""
    if name != COMMONDIR or not stat.S_ISREG(mode):
        return stat.S_IFMT(mode) not in _KEPT_KINDS
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    with open(descriptor, "rb") as file:
        return file.read(len(POINTS_AT_ITSELF) + 1) == POINTS_AT_ITSELF


class Tree:
    """Making one makes the directory this process's root."""

    def __init__(self, directory: str) -> None:
        try:
            self._top = linux.openat2(
                linux.AT_FDCWD, directory, os.O_PATH | os.O_DIRECTORY, linux.RESOLVE_NO_SYMLINKS
            )
        except OSError as error:
            error.filename = directory
            raise
        os.fchdir(self._top)
        os.chroot(".")
        sys.meta_path.clear()

    def open(self, path: str, flags: int = 0) -> int:
        flags |= os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
        try:
            return linux.openat2(self._top, path, flags, linux.RESOLVE_NO_SYMLINKS)
        except OSError as error:
            error.filename = path
            raise

    @contextlib.contextmanager
    def directory(self, path: str) -> Iterator[int]:
        descriptor = self.open(path, os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def open_file(self, path: str) -> tuple[int, Item] | None:
        """As it is now. None if it is no longer a plain file."""
        try:
            descriptor = self.open(path)
        except OSError as error:
            if error.errno in _GONE:
                return None
            raise
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            return descriptor, item_of(status, time.time_ns(), attributes=attributes_of(descriptor))
        os.close(descriptor)
        return None

    def scan(self) -> Items:
        return Scan(self, None).items


class Scan:
    """What is in a tree. Past the limits it raises, unless some paths are `known`.

    Those are always taken, and `overfull` has the directories in which others were passed over.
    """

    def __init__(self, tree: Tree, known: Container[str] | None) -> None:
        self.items: Items = {}
        self.overfull: set[str] = set()
        self._known = known
        self._count = self._bytes = self._attribute_bytes = 0
        pending = [TOP]
        while pending:
            path = pending.pop()
            try:
                with tree.directory(path) as directory:
                    pending += self._list(directory, path)
            except OSError as error:
                if path == TOP or error.errno not in (*_GONE, errno.EACCES):
                    raise
                if error.errno == errno.EACCES:
                    self.items[path] = UNREADABLE
                else:
                    del self.items[path]

    def _list(self, directory: int, parent: str) -> list[str]:
        """Adds what is in it, and returns the directories among that."""
        items, below, now = self.items, [], time.time_ns()
        # From the open directory, since its name may have come to mean one with another owner.
        items[parent] = self._item(os.fstat(directory), now, "", attributes_of(directory))
        prefix = "" if parent == TOP else f"{parent}/"
        prefix_weight = weight(prefix)
        with os.scandir(directory) as listing:
            for entry in listing:
                path = prefix + (name := entry.name)
                if not self._admits(path, prefix_weight + weight(name)):
                    self.overfull.add(parent)
                    continue
                try:
                    status = os.lstat(name, dir_fd=directory)
                    if is_passing(name, status.st_mode, directory):
                        continue
                    target = os.readlink(name, dir_fd=directory) if stat.S_ISLNK(status.st_mode) else ""
                    attributes = attributes_of(path) if stat.S_ISREG(status.st_mode) else ""
                except OSError as error:
                    if error.errno not in (*_GONE, errno.EINVAL):  # Those mean that it was replaced just now.
                        items[path] = UNREADABLE
                    continue
                items[path] = self._item(status, now, target, attributes)
                if stat.S_ISDIR(status.st_mode):
                    if len(os.fsencode(path)) > _MAX_DIRECTORY_PATH:
                        items[path] = UNREADABLE
                    else:
                        below.append(path)
        return below

    def _item(self, status: os.stat_result, now: int, target: str, attributes: str) -> Item:
        self._bytes += weight(target) if target else 0
        self._attribute_bytes += len(attributes)
        if attributes and self._attribute_bytes > 2 * _MAX_ATTRIBUTE_BYTES:  # They are held in hex.
            if self._known is None:
                raise TooLargeError(
                    f"Its extended attributes come to more than {_MAX_ATTRIBUTE_BYTES >> 20} MB."
                )
            attributes = _NOT_HELD
        return item_of(status, now, target, attributes)

    def _admits(self, path: str, size: int) -> bool:
        if self._known is not None and path in self._known:
            return True
        self._count += 1
        self._bytes += size
        if self._count <= MAX_ITEMS and self._bytes <= MAX_PATH_BYTES:
            return True
        if self._known is not None:
            return False
        if self._count > MAX_ITEMS:
            raise TooLargeError(f"It has more than {MAX_ITEMS:,} files.")
        raise TooLargeError(f"The paths of its files come to more than {MAX_PATH_BYTES >> 20} MB.")
