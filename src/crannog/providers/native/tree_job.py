"""Privileged jobs that turn a tree at rest into a stream and back, exactly as the overlay left it.

Tar would not do: a sandbox can nest directories deeper than any path may be long, and so spoil a backup
for everyone. Here each entry is a line of JSON with one name. A file's extents follow it, and a directory's
entries up to a `null`. Both jobs step through the tree in a root that holds nothing else.
"""

from __future__ import annotations

import json
import os
import stat
import struct
import sys

from crannog.model.attributes import KEPT_ATTRIBUTES, read_attributes
from crannog.model.errors import CrannogError, FileError, from_os_error
from crannog.model.wire import CHUNK
from crannog.providers.native import mounts
from crannog.providers.native.layer_jobs import enter, next_data

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO

    from crannog.model.wire import Json

_TOP = "/tree"
_EXTENT = struct.Struct(">QQ")  # Offset and length. An empty one ends the file.
_ATTRIBUTES = (*KEPT_ATTRIBUTES, "trusted.overlay.")
_ORIGINS = ("trusted.overlay.origin", "user.overlay.origin")
_MAX_LINE = 64 << 20
_WHITEOUT = 0  # As a character device's number.


class _Packer:
    def __init__(self, output: IO[bytes]) -> None:
        self._output = output
        self._links_to_come: dict[int, int] = {}

    def pack(self, only: list[str] | None) -> None:
        self._add(_TOP)
        pending = [[name for name in os.listdir() if only is None or name in only]]
        while pending:
            if not pending[-1]:
                pending.pop()
                self._write(None)
                os.chdir("..")
            elif self._add(pending[-1].pop()):
                pending.append(os.listdir())

    def _add(self, name: str) -> bool:
        """True for a directory, which it has then entered."""
        status = os.lstat(name)
        kind = stat.S_IFMT(status.st_mode)
        if kind in (stat.S_IFCHR, stat.S_IFBLK) and (kind, status.st_rdev) != (stat.S_IFCHR, _WHITEOUT):
            return False
        entry: Json = {"name": name}
        if status.st_nlink > 1 and kind not in (stat.S_IFDIR, stat.S_IFCHR):
            inode, is_known = status.st_ino, status.st_ino in self._links_to_come
            to_come = self._links_to_come.pop(inode, status.st_nlink) - 1
            if to_come:
                self._links_to_come[inode] = to_come
            entry |= {"inode": inode, "is_last": not to_come}
            if is_known:
                self._write(entry)
                return False
        self._write(entry | _description(name, status))
        if kind == stat.S_IFREG:
            self._add_extents(name, status.st_size)
        elif kind == stat.S_IFDIR:
            os.chdir(name)
        return kind == stat.S_IFDIR

    def _add_extents(self, name: str, size: int) -> None:
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
            source, position = file.fileno(), 0
            while (position := next_data(source, position)) < size:
                end = os.lseek(source, position, os.SEEK_HOLE)
                while piece := os.pread(source, min(end - position, CHUNK), position):
                    self._output.write(_EXTENT.pack(position, len(piece)))
                    self._output.write(piece)
                    position += len(piece)
        self._output.write(_EXTENT.pack(0, 0))

    def _write(self, entry: Json | None) -> None:
        self._output.write(json.dumps(entry).encode() + b"\n")


def _description(name: str, status: os.stat_result) -> Json:
    attributes = read_attributes(name, _ATTRIBUTES)
    return {
        "mode": status.st_mode,
        "owner": (status.st_uid, status.st_gid),
        "times": (status.st_atime_ns, status.st_mtime_ns),
        "size": status.st_size,
        "target": os.readlink(name) if stat.S_ISLNK(status.st_mode) else None,
        # An origin names an inode of this disk. Empty, it still says that the file was copied up.
        "attributes": {key: "" if key in _ORIGINS else value.hex() for key, value in attributes.items()},
    }


class _Unpacker:
    """Every name is made anew, so none that is entered or written can be a link."""

    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self._linked = f"{_TOP}/.linked-{os.urandom(8).hex()}"  # Holds files that have more names to come.

    def unpack(self) -> None:
        os.chdir(_TOP)
        os.mkdir(self._linked)
        top = self._read()
        directories: list[Json] = []
        while (entry := self._read()) or directories:
            if not entry:
                # Only now: entries would change its time, and inherit its access list.
                _describe(".", directories.pop())
                os.chdir("..")
            elif "/" in entry["name"]:
                raise ValueError
            elif stat.S_ISDIR(entry.get("mode", 0)):
                os.mkdir(entry["name"], 0o700)
                os.chdir(entry["name"])
                directories.append(entry)
            else:
                self._add(entry)
        for name in os.listdir(self._linked):  # Their other names lay outside the tree.
            os.unlink(f"{self._linked}/{name}")
        os.rmdir(self._linked)
        _describe(".", top)

    def _add(self, entry: Json) -> None:
        name, kept = entry["name"], f"{self._linked}/{entry.get('inode', 0):d}"
        if "mode" in entry:
            self._make(kept if "inode" in entry else name, entry)
        if entry.get("is_last"):  # Moved, since the file may have as many links as the disk allows.
            os.rename(kept, name)
        elif "inode" in entry:
            os.link(kept, name, follow_symlinks=False)

    def _make(self, path: str, entry: Json) -> None:
        kind = stat.S_IFMT(entry["mode"])
        if kind == stat.S_IFREG:
            with open(path, "xb") as file:
                while (extent := _EXTENT.unpack(self._source.read(_EXTENT.size)))[1]:
                    file.seek(extent[0])
                    file.write(self._source.read(min(extent[1], CHUNK)))
                file.truncate(entry["size"])
        elif kind == stat.S_IFLNK:
            os.symlink(entry["target"], path)
        elif kind in (stat.S_IFCHR, stat.S_IFIFO, stat.S_IFSOCK):
            os.mknod(path, kind, _WHITEOUT)
        else:
            raise ValueError
        _describe(path, entry)

    def _read(self) -> Json:
        """Empty at the end of a directory."""
        return json.loads(self._source.readline(_MAX_LINE)) or {}


def _describe(path: str, entry: Json) -> None:
    """The owner comes first, since changing it clears set-id bits and capabilities."""
    os.chown(path, *entry["owner"], follow_symlinks=False)
    if not stat.S_ISLNK(entry["mode"]):
        os.chmod(path, stat.S_IMODE(entry["mode"]))
    for name, value in entry["attributes"].items():
        os.setxattr(path, name, bytes.fromhex(value), follow_symlinks=False)
    os.utime(path, ns=tuple(entry["times"]), follow_symlinks=False)


def pack(job: Json) -> None:
    enter({}, {_TOP: (job["tree"], mounts.READ_ONLY)})
    with open(1, "wb", CHUNK) as output:
        _Packer(output).pack(job["only"])


def unpack(job: Json) -> None:
    enter({}, {_TOP: (job["tree"], mounts.MS_NOSUID | mounts.MS_NODEV)})
    try:
        with open(0, "rb", CHUNK) as source:
            _Unpacker(source).unpack()
    except (ValueError, KeyError, TypeError, struct.error):
        raise FileError("The stream of files is malformed.") from None


def main(arguments: list[str]) -> None:
    try:
        {"pack": pack, "unpack": unpack}[arguments[0]](json.loads(arguments[1]))
    except OSError as error:
        sys.exit(from_os_error(error).message)
    except CrannogError as error:
        sys.exit(error.message)
