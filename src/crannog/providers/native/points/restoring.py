"""Makes a directory as a restore point has it. A file is replaced whole, and never written through."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from crannog.model.whole_file import replacing
from crannog.providers.native.points.attributes import give_attributes, has_acl
from crannog.providers.native.points.comparing import SET_ID, changes
from crannog.providers.native.points.point import Point
from crannog.providers.native.points.protection import PROTECTED, Protection, gits_own
from crannog.providers.native.points.tree import Item, Items, Tree, is_passing, parent_of

# Without a file's ACL, these could let in those whom that kept out.
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


class Restoring:
    def __init__(
        self, tree: Tree, point: Point, present: Items, paths: list[str], held: list[str], sealed: list[str]
    ) -> None:
        self._tree, self._point, self._present = tree, point, present
        self._changes = changes(tree, point, present, paths)
        staying = {path: item for path, item in present.items() if self._changes.get(path) != "added"}
        set_id = [path for path, item in present.items() if item.mode & SET_ID and stat.S_ISREG(item.mode)]
        self._protection = Protection(staying | point.items, held, sealed + set_id)
        self._twins = {
            _identity(item): path
            for path, item in point.items.items()
            if item.shared_on and stat.S_ISREG(item.mode) and path in present and self._is_intact(path, item)
        }
        self._failed: dict[str, str] = {}

    def run(self) -> tuple[dict[str, str], list[str], dict[str, str]]:
        """The changes that were undone, what was left of Git's own, and why anything else was left."""
        saved, present = self._point.items, self._present
        allowed: list[str] = []
        left: list[str] = []
        for path in self._changes:
            is_allowed = (
                self._protection.allows_writing(path, saved[path])
                if path in saved
                else self._protection.allows_removing(path)
            )
            (allowed if is_allowed else left).append(path)
        for path in reversed(allowed):
            if path in present and _kind(saved.get(path)) != _kind(present[path]):
                with self._trying(path) as (directory, name):
                    self._remove(path, directory, name)
        for path in allowed:
            if path in saved and path not in self._failed:
                with self._trying(path) as (directory, name):
                    self._write(path, directory, name)
        # Only now, since each change in a directory moves its time, and its mode may forbid changes.
        self._close_directories(set(allowed))
        done = {path: self._changes[path] for path in allowed if path not in self._failed}
        guarded = gits_own(left, saved, present)
        return done, guarded, dict.fromkeys(sorted(set(left).difference(guarded)), PROTECTED) | self._failed

    @contextlib.contextmanager
    def _trying(self, path: str) -> Iterator[tuple[int, str]]:
        """One failure does not spare the rest."""
        directory = -1  # Every use of it fails.
        try:
            with contextlib.suppress(OSError):
                directory = self._tree.open(parent_of(path), os.O_DIRECTORY)
            yield directory, path.rpartition("/")[2]
        except OSError as error:
            self._failed[path] = (error.strerror or "") if directory >= 0 else "Its directory is not there"
        finally:
            if directory >= 0:
                os.close(directory)

    def _remove(self, path: str, directory: int, name: str) -> None:
        if self._still_is(self._present[path], directory, name):
            if not stat.S_ISDIR(self._present[path].mode):
                return os.unlink(name, dir_fd=directory)
            with self._tree.directory(path) as inside:
                for each in os.listdir(inside):
                    if is_passing(each, os.lstat(each, dir_fd=inside).st_mode, inside):
                        os.unlink(each, dir_fd=inside)
            os.rmdir(name, dir_fd=directory)
        return None

    def _write(self, path: str, directory: int, name: str) -> None:
        item, now = self._point.items[path], self._present.get(path)
        if stat.S_ISDIR(item.mode):
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=directory)
            with self._tree.directory(path) as made:
                mode = item.mode & ~_OTHERS if has_acl(item.attributes) else item.mode
                return self._describe(path, made, item._replace(mode=mode | stat.S_IRWXU, attributes=None))
        is_there = self._still_is(now, directory, name)
        twin = self._twins.get(_identity(item)) if item.shared_on else None
        if stat.S_ISREG(item.mode) and not twin:
            with replacing(directory, name, at_once=not is_there) as file:
                self._point.copy_to(item, file)
                self._describe(path, file, item._replace(mode=item.mode & ~SET_ID))
            if item.shared_on:
                self._twins[_identity(item)] = path
            return None
        if is_there:
            os.unlink(name, dir_fd=directory)
        if twin:
            with self._tree.directory(parent_of(twin)) as other:
                first = twin.rpartition("/")[2]
                return os.link(first, name, src_dir_fd=other, dst_dir_fd=directory, follow_symlinks=False)
        if stat.S_ISLNK(item.mode):
            os.symlink(item.place, name, dir_fd=directory)
        else:
            os.mkfifo(name, stat.S_IMODE(item.mode) & ~SET_ID, dir_fd=directory)
        with _where_possible():
            os.chown(name, item.uid, item.gid, dir_fd=directory, follow_symlinks=False)
        return os.utime(name, ns=(item.modified,) * 2, dir_fd=directory, follow_symlinks=False)

    def _close_directories(self, restored: set[str]) -> None:
        for path in sorted(restored | set(map(parent_of, restored)), reverse=True):
            if _kind(item := self._point.items.get(path)) == stat.S_IFDIR and item:
                with contextlib.suppress(OSError), self._tree.directory(path) as directory:
                    if path in restored:
                        self._describe(path, directory, item)
                    os.utime(directory, ns=(item.modified,) * 2)

    def _describe(self, path: str, descriptor: int, item: Item) -> None:
        with _where_possible():
            os.fchown(descriptor, item.uid, item.gid)
        mode = stat.S_IMODE(item.mode)
        try:
            if item.attributes is not None:
                give_attributes(descriptor, item.attributes, mode)
        except OSError as error:
            self._failed[path] = f"Its ACL or attributes could not be set ({error.strerror})"
            if has_acl(item.attributes):
                mode &= ~_OTHERS
                self._failed[path] += ", so only its owner has access"
        with _where_possible():
            os.fchmod(descriptor, mode)
        os.utime(descriptor, ns=(item.modified,) * 2)

    def _is_intact(self, path: str, item: Item) -> bool:
        """Another name for a guarded file would be a way to write it."""
        is_same = path not in self._changes and self._present[path].modified == item.modified
        return is_same and not item.mode & SET_ID and self._protection.allows_writing(path, item)

    @staticmethod
    def _still_is(item: Item | None, directory: int, name: str) -> bool:
        """False if nothing is there. It raises for what the state that was saved first does not hold."""
        try:
            status = os.lstat(name, dir_fd=directory)
        except FileNotFoundError:
            return False
        if item and not item.mode:
            raise OSError(errno.EACCES, "It cannot be read")
        seen = (status.st_ino, status.st_mtime_ns)
        if not item or not (stat.S_ISDIR(item.mode) or seen == (item.inode, item.modified)):
            raise OSError(errno.EBUSY, "It was changed during the restore")
        return True


@contextlib.contextmanager
def _where_possible() -> Iterator[None]:
    """An ordinary user cannot give files to others, and some disks have no owners or modes."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EPERM, errno.EOPNOTSUPP):
            raise


def _kind(item: Item | None) -> int | None:
    return stat.S_IFMT(item.mode) if item else None


def _identity(item: Item) -> tuple[int, int, int]:
    return item.shared_on, item.inode, item.modified
