"""Makes a restore point, sharing what is unchanged with the one before."""

from __future__ import annotations

import json
import os
import stat
from collections import Counter

from crannog.model.errors import DiskFullError, TooLargeError
from crannog.model.units import format_bytes
from crannog.model.whole_file import write_all
from crannog.providers.native.points.comparing import looks_alike
from crannog.providers.native.points.point import MANIFEST, Point, copy_large
from crannog.providers.native.points.tree import LARGE, UNREADABLE, Item, Items, Tree

_PACK = 4 << 20
_WORTH_NOTING = 2000  # So many files with new times are worth a new point, which spares reading them again.


class Saving:
    def __init__(self, tree: Tree, target: Point, base: Point | None, limit: int | None, room: int) -> None:
        self._tree, self._target, self._base = tree, target, base
        self._limit, self._room, self._spent = limit, max(room, 0), 0
        self._earlier = base.items if base else {}
        self._shareable = _worth_sharing(self._earlier)
        self._written: list[str] = []
        self._by_inode: dict[tuple[int, int], Item] = {}
        self._pack, self._pack_name = bytearray(), _new_name()
        self._is_same = base is not None
        self._touched = 0

    def run(self, *, unless_same: bool) -> dict[str, int] | None:
        """None if it is left unfinished, because it would be the same as the one before."""
        items = self._tree.scan()
        files = [path for path, item in items.items() if stat.S_ISREG(item.mode)]
        new = (path for path in files if self._earlier.get(path, UNREADABLE).size != items[path].size)
        self._check(_size(items), sum(items[path].stored for path in new))
        for path in files:
            if saved := self._save(path, items[path]):
                items[path] = saved
            else:
                del items[path]
        if unless_same and self._is_same and self._touched < _WORTH_NOTING and self._has_same_shape(items):
            return None
        self._finish(items)
        return {
            "files": len(files),
            "size": _size(items),
            "unreadable": list(items.values()).count(UNREADABLE),
        }

    def _check(self, size: int, needed: int) -> None:
        if self._limit is not None and size > self._limit:
            raise TooLargeError(
                f"It holds {format_bytes(size)} or more, and the sandbox's disk {format_bytes(self._limit)}."
            )
        if needed > self._room:
            raise DiskFullError(
                f"It needs {format_bytes(needed)}, and the disk has {format_bytes(self._room)} to spare."
            )

    def _spend(self, count: int) -> None:
        """A file may have grown since the scan, or be compressed on its own disk."""
        self._spent += count
        self._check(self._spent, self._spent)

    def _save(self, path: str, item: Item) -> Item | None:
        old = self._earlier.get(path, UNREADABLE)
        is_untouched = item.is_untouched_since(old) and old.attributes is not None
        if is_untouched and old.place in self._shareable:
            return old
        try:
            opened = self._tree.open_file(path)
        except PermissionError:
            return UNREADABLE
        if not opened:
            return None
        file, item = opened
        try:
            is_comparable = stat.S_ISREG(old.mode) and old.size == item.size
            is_same = bool(self._base and is_comparable and self._base.matches(old, file))
            self._is_same &= is_same
            self._touched += not is_untouched
            if is_same and old.place in self._shareable:
                return item._replace(place=old.place, offset=old.offset)
            if not item.shared_on:
                return self._store(file, item)
            twin = self._by_inode.get((item.shared_on, item.inode))
            if not twin or not item.is_untouched_since(twin):
                twin = self._by_inode[item.shared_on, item.inode] = self._store(file, item)
            return twin
        finally:
            os.close(file)

    def _store(self, file: int, item: Item) -> Item:
        if item.size >= LARGE:
            piece = self._create(name := _new_name())
            before = self._spent
            copy_large(file, piece, item.size, self._spend)
            os.close(piece)
            return item._replace(place=name, stored=self._spent - before or item.stored)
        if len(self._pack) >= _PACK:
            self._close_pack()
        offset, content = len(self._pack), os.read(file, item.size)
        self._pack += content
        return item._replace(size=len(content), place=self._pack_name if content else "", offset=offset)

    def _close_pack(self) -> None:
        self._write(self._pack_name, self._pack)
        self._pack, self._pack_name = bytearray(), _new_name()

    def _has_same_shape(self, items: Items) -> bool:
        earlier = self._earlier
        return items.keys() == earlier.keys() and all(
            looks_alike(earlier[path], item) and earlier[path].attributes == item.attributes
            for path, item in items.items()
        )

    def _finish(self, items: Items) -> None:
        self._close_pack()
        manifest = json.dumps(items, separators=(",", ":")).encode()
        self._check(_size(items) + len(manifest), 0)
        self._write(MANIFEST, manifest)
        directory = self._target.directory
        used = {item.place for item in items.values() if stat.S_ISREG(item.mode) and item.place}
        for name in used.difference(self._written):
            assert self._base
            os.link(name, name, src_dir_fd=self._base.directory, dst_dir_fd=directory)
        for name in self._written:
            piece = os.open(name, os.O_RDONLY, dir_fd=directory)
            os.fsync(piece)
            os.close(piece)
        os.fsync(directory)

    def _write(self, name: str, content: bytes | bytearray) -> None:
        self._spend(len(content))
        piece = self._create(name)
        write_all(piece, content)
        # This starts the writing to disk, which then goes on beside the reading.
        os.posix_fadvise(piece, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(piece)

    def _create(self, name: str) -> int:
        self._written.append(name)
        return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._target.directory)


def _size(items: Items) -> int:
    return sum(item.stored for item in items.values() if stat.S_ISREG(item.mode))


def _worth_sharing(items: Items) -> set[str]:
    """A piece that is mostly dead, or small, is written anew. Otherwise they would pile up for ever."""
    alive: Counter[str] = Counter()
    for item in items.values():
        if stat.S_ISREG(item.mode):
            alive[item.place] += item.size
    return {"", *(place for place, size in alive.items() if size >= LARGE)}


def _new_name() -> str:
    return os.urandom(8).hex()
