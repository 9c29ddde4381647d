"""Unpacks one layer of an OCI image from standard input, chrooted in the directory that it fills.

It prints a note on the layer, for the job that stacks it on others.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import os
import resource
import stat
import tarfile

from crannog.guest.overlay import opaque_attribute
from crannog.images.layer_job import enter, id_map, perform
from crannog.model.attributes import restore_attributes
from crannog.model.errors import FileError, TooLargeError
from crannog.model.unpack import Source, Tree, entries, split_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

MAX_ENTRIES = 2_000_000
MAX_MEMORY = 2 << 30

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_BLOCK = 4096
_MAX_NOTE = 16 << 20
_READ = 1 << 20
_WRITE_EARLY = 1 << 17


class _Changeset(Tree):
    def __init__(self, job: Json) -> None:
        outside = id_map(job)
        super().__init__("/", lambda entry: (outside(entry.uid), outside(entry.gid)), self._complete)
        self._root_id: int = job["root_id"]
        self._limit: int = job["limit"]
        self._size = 0
        self._is_listed: dict[tuple[str, ...], bool] = {(): True}  # For each directory.
        self._whiteouts: list[list[str]] = []

    def apply(self, entry: tarfile.TarInfo, source: Source) -> None:
        parts = split_name(entry.name.lstrip("/"))
        is_mark = bool(parts) and parts[-1].startswith(_WHITEOUT)
        # /dev is Crannog's own. Names beneath a mark are the bookkeeping of AUFS.
        if entry.ischr() or entry.isblk() or any(part.startswith(_WHITEOUT) for part in parts[:-1]):
            return
        self._note_parents(tuple(parts[:-1]))
        self._count(0 if entry.islnk() else max(entry.size if entry.isreg() else 0, _BLOCK))
        if is_mark:
            self._whiteouts.append(parts)
            return
        if entry.isdir():
            self._is_listed[tuple(parts)] = True
        elif entry.islnk():
            entry.linkname = entry.linkname.lstrip("/")
        try:
            self.add(parts, entry, source)
        except OSError as error:
            if error.errno in (errno.ENOTDIR, errno.ELOOP):
                raise FileError(f"The entry {entry.name!r} leads through a link or a file.") from None
            if error.errno == errno.ENOENT and entry.islnk():
                raise FileError(f"The entry {entry.name!r} is a hard link out of its layer.") from None
            raise

    def conclude(self) -> Json:
        """Whiteouts come last, since they hide nothing of their own layer, wherever they stand in it."""
        for *parents, mark in self._whiteouts:
            self._hide(parents, mark)
        implied = [parts for parts, is_listed in self._is_listed.items() if not is_listed]
        for parts in implied:
            os.fchown(self._enter(list(parts)), self._root_id, self._root_id)
        self.finish()
        os.chown("/", self._root_id, self._root_id)
        return {
            "size": self._size,
            "hides_all": [_OPAQUE] in self._whiteouts,
            "implied": ["/" + "/".join(parts) for parts in implied],
            "with_whiteouts": sorted({"/" + "/".join(parts[:-1]) for parts in self._whiteouts}),
        }

    def _hide(self, parents: list[str], mark: str) -> None:
        name = mark.removeprefix(_WHITEOUT)
        if name in ("", ".", ".."):
            raise FileError(f"The whiteout {'/'.join([*parents, mark])!r} names nothing.")
        directory = self._enter(parents)
        if mark == _OPAQUE:
            os.setxattr(directory, opaque_attribute(), b"y")
        elif (*parents, name) in self._is_listed:
            os.setxattr(self._enter([*parents, name]), opaque_attribute(), b"y")
        elif not name.startswith(_WHITEOUT):
            with contextlib.suppress(FileExistsError):
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=directory)

    def _note_parents(self, parts: tuple[str, ...]) -> None:
        while parts not in self._is_listed:
            self._is_listed[parts] = False
            self._count(_BLOCK)
            parts = parts[:-1]

    def _count(self, size: int) -> None:
        self._size += size + -size % _BLOCK
        if self._size > self._limit:
            raise TooLargeError("It unpacks to more than the setting image_limit allows.")

    def _complete(self, descriptor: int, entry: tarfile.TarInfo) -> None:
        if entry.pax_headers:  # An access list holds ids as the image has them, which are the host's here.
            entry.pax_headers = {key: text for key, text in entry.pax_headers.items() if "_acl_" not in key}
            restore_attributes(descriptor, entry, self._root_id)
        if entry.size >= _WRITE_EARLY:  # This starts writing it out, which the pull must wait for at its end.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _run(job: Json) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    enter(job["layer"])
    chunks = iter(lambda: os.read(0, _READ), b"")
    # Some tools leave out the padding at the end. The digest is what says that nothing else is missing.
    source, changeset = Source(itertools.chain(chunks, [bytes(2 * tarfile.BLOCKSIZE)])), _Changeset(job)
    try:
        for count, entry in enumerate(entries(source)):
            if count == MAX_ENTRIES:
                raise TooLargeError(f"It has more than {MAX_ENTRIES:,} entries.")
            changeset.apply(entry, source)
    except tarfile.TarError as error:
        raise FileError(f"It is not a readable tar file: {error}.") from None
    for _ in chunks:
        pass
    if len(note := json.dumps(changeset.conclude())) > _MAX_NOTE:
        raise TooLargeError("It has too many directories that it does not list, or that hold whiteouts.")
    print(note)


def main(arguments: list[str]) -> None:
    perform(_run, arguments)
