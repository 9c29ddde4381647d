"""Reports changes beneath a path, through inotify. It runs in a worker until the connection closes."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import struct

from crannog.guest import linux
from crannog.guest.worker import Channel
from crannog.model import wire
from crannog.model.errors import TooLargeError

IN_MODIFY = 0x2
IN_ATTRIB = 0x4
IN_MOVED_FROM = 0x40
IN_MOVED_TO = 0x80
IN_CREATE = 0x100
IN_DELETE = 0x200
IN_MOVE_SELF = 0x800
IN_Q_OVERFLOW = 0x4000
IN_IGNORED = 0x8000
IN_ISDIR = 0x40000000
FOUND = 1 << 32  # Not the kernel's: it was in a new directory before that was watched.

_TYPES = {
    "created": IN_CREATE | IN_MOVED_TO,
    "modified": IN_MODIFY | IN_ATTRIB,
    "removed": IN_DELETE | IN_MOVED_FROM,
}
_EVENT = struct.Struct("iIII")


def watch(channel: Channel, path: str, request: wire.Json) -> None:
    path = os.path.normpath(path)
    os.stat(path)
    # A file is watched through its directory, because a whole write replaces it.
    only = None if os.path.isdir(path) else path
    watcher = Watcher(request["recursive"] and not only)
    top = os.path.dirname(path) if only else path
    watcher.add(top)
    channel.event({"type": "ready", "path": path})
    while top in watcher.directories.values():
        if channel.descriptor in select.select([watcher.descriptor, channel.descriptor], [], [])[0]:
            return
        for mask, changed in watcher.read():
            if mask & IN_Q_OVERFLOW:
                watcher.add(top)  # Directories may have appeared among the lost events.
                channel.event({"type": "overflow", "path": path})
            for kind, bits in _TYPES.items():
                if mask & bits and not is_draft(changed) and only in (None, changed):
                    channel.event({"type": kind, "path": changed})


def is_draft(path: str) -> bool:
    return os.path.basename(path).startswith(".crannog-")


class Watcher:
    def __init__(self, recursive: bool) -> None:
        try:
            self.descriptor = linux.syscall("inotify_init1", 0)
        except OSError:
            raise TooLargeError("No more watches can be opened here.", "Close one.") from None
        self.directories: dict[int, str] = {}
        self._recursive = recursive

    def add(self, directory: str) -> list[str]:
        """Returns what is in it already, since that appeared before it was watched."""
        try:
            is_top = directory == next(iter(self.directories.values()), directory)
            mask = sum(_TYPES.values()) | (IN_MOVE_SELF if is_top else 0)
            self.directories[
                linux.syscall("inotify_add_watch", self.descriptor, os.fsencode(directory), mask)
            ] = directory
            entries = list(os.scandir(directory)) if self._recursive else []
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise TooLargeError(
                    "There are too many directories to watch.", "Watch a smaller tree."
                ) from None
            if not self.directories:
                raise OSError(error.errno, error.strerror, directory) from None
            return []
        found = []
        for entry in entries:
            found.append(entry.path)
            if entry.is_dir(follow_symlinks=False):
                found += self.add(entry.path)
        return found

    def read(self) -> list[tuple[int, str]]:
        changes = []
        data, position = os.read(self.descriptor, 1 << 16), 0
        while position < len(data):
            number, mask, _, length = _EVENT.unpack_from(data, position)
            position += _EVENT.size + length
            if mask & IN_Q_OVERFLOW:
                changes.append((mask, ""))
            elif mask & IN_MOVE_SELF and number in self.directories:  # Its path is gone, as if deleted.
                self._forget(self.directories[number])
            elif mask & IN_IGNORED:
                self.directories.pop(number, None)
            elif length and number in self.directories:
                name = os.fsdecode(data[position - length : position].rstrip(b"\0"))
                changes += self._changes(mask, os.path.join(self.directories[number], name))
        return changes

    def _forget(self, path: str) -> None:
        """A watch follows its directory wherever that goes, and counts against the limit until removed."""
        for number, known in list(self.directories.items()):
            if f"{known}/".startswith(f"{path}/"):
                del self.directories[number]
                with contextlib.suppress(OSError):  # It has been deleted since.
                    linux.syscall("inotify_rm_watch", self.descriptor, number)

    def _changes(self, mask: int, path: str) -> list[tuple[int, str]]:
        changes = [(mask, path)]
        if mask & IN_ISDIR and mask & IN_MOVED_FROM:
            self._forget(path)
        if mask & IN_ISDIR and mask & _TYPES["created"] and self._recursive:
            changes += [(IN_CREATE | FOUND, found) for found in self.add(path)]
        return changes
