"""Writes a tar stream beneath a target, and nowhere else.

The stream may be hostile. `tarfile` only parses headers: every name is resolved here, one
component at a time, from a descriptor, following no link.
"""

from __future__ import annotations

import contextlib
import os
import stat
import tarfile

from crannog.model.errors import FileError
from crannog.model.tar_headers import BLOCK, plain_entry
from crannog.model.whole_file import replacing, write_all
from crannog.model.wire import CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Finish = Callable[[int, tarfile.TarInfo], None]
    Owner = Callable[[tarfile.TarInfo], tuple[int, int]]

_MAX_HEADER = 1 << 20
MAX_DEPTH = 512


def unpack(
    chunks: Iterator[bytes | memoryview],
    target: str,
    name: str = "",
    merge: bool = True,
    owner: Owner | None = None,
    finish: Finish | None = None,
) -> None:
    """A directory merges into `target`. A lone file becomes `target`, or `name` in it if it is a directory.

    Without `merge`, a directory is refused if `target` holds anything. Owners and set-id bits
    are kept only when `owner` says who owns each entry. `finish` gets each file and directory last.
    """
    source = Source(chunks)
    tree = Tree(target, owner, finish)
    try:
        for index, entry in enumerate(entries(source)):
            parts = split_name(entry.name)
            if index == 0 and not parts and entry.isreg():
                if os.path.isdir(target) or target.endswith("/"):
                    target = os.path.join(target, _only_part(name))
                directory, leaf = os.path.split(os.path.abspath(target))
                tree = Tree(directory, owner, finish)
                tree.add([leaf], entry, source)
                break
            if index == 0 and not merge and os.path.isdir(target) and os.listdir(target):
                raise FileError(
                    f"{name} is a directory, and {target} holds files that it could overwrite.",
                    f"Ask for {name}/ to merge them, or download to {os.path.join(target, name)}.",
                )
            tree.add(parts, entry, source)
        tree.finish()
        for _ in chunks:  # The sender's own error, if it has one, comes last.
            pass
    except tarfile.TarError as error:
        raise FileError(f"The archive is not a readable tar file: {error}.") from None
    finally:
        tree.close()


def entries(source: Source) -> Iterator[tarfile.TarInfo]:
    archive = tarfile.TarFile(fileobj=source, encoding="utf-8")  # type: ignore[arg-type]
    while entry := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]
        archive.pax_headers = {}  # Or every later entry would hold a copy of a global header.
        source.header_bytes = 0
        yield entry
        while found := plain_entry(source.ahead(archive.offset)):
            entry, header_size = found
            source.seek(start := archive.offset + header_size)
            size = entry.size if entry.type == tarfile.REGTYPE else 0
            entry.offset_data, archive.offset = start, start + size + -size % BLOCK
            source.header_bytes = 0
            yield entry
    if any(source.last_read):  # tarfile takes a damaged header for the end.
        raise tarfile.ReadError("a header is damaged")


def split_name(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise FileError(f"The archive entry {name!r} points outside its target.")
    if len(parts) > MAX_DEPTH:
        raise FileError(f"The archive is nested more than {MAX_DEPTH} directories deep.")
    return parts


def _only_part(name: str) -> str:
    if len(split_name(name)) != 1:
        raise FileError("The target is a directory, and the file has no name to take in it.")
    return name


class Source:
    """The forward-only file that `tarfile` reads from."""

    def __init__(self, chunks: Iterator[bytes | memoryview]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")
        self._position = 0
        self.last_read = b""
        self.header_bytes = 0  # Of the entry that is being read. A sparse file's map can go on without end.

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._rest:
                chunk = next(self._chunks, None)
                if chunk is None:
                    raise FileError("The archive ends too early.")
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            self._position += len(piece)
            yield piece

    def ahead(self, position: int) -> memoryview:
        """What has come already from `position` on."""
        return self._rest[position - self._position :] if position >= self._position else self._rest[:0]

    def take(self, size: int) -> bytes | memoryview:
        """It is good only until more is read."""
        if size > len(self._rest):
            return b"".join([bytes(piece) for piece in self.pieces(size)])
        piece, self._rest = self._rest[:size], self._rest[size:]
        self._position += size
        return piece

    def read(self, size: int) -> bytes:
        self.header_bytes += size
        if size < 0 or self.header_bytes > _MAX_HEADER:
            raise tarfile.ReadError("a header is too large")
        self.last_read = bytes(self.take(size))
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("an entry has a negative size")
        if position - self._position <= len(self._rest):
            self._rest, self._position = self.ahead(position), position
            return
        for _ in self.pieces(position - self._position):
            pass


class Tree:
    def __init__(self, top: str, owner: Owner | None, finish: Finish | None) -> None:
        self._finish = finish
        self._top = top
        self._owner = owner
        self._names: list[str] = []
        self._descriptors: list[int] = []  # The top, then one for each of `_names`.
        self._directories: list[tuple[list[str], tarfile.TarInfo]] = []

    def add(self, parts: list[str], entry: tarfile.TarInfo, source: Source) -> None:
        try:
            if parts and entry.type == tarfile.REGTYPE and entry.sparse is None:
                self._add_file(parts, entry, source)
            elif entry.isdir():
                if parts or not os.path.isdir(self._top):  # A target that was there keeps its own mode.
                    self._directories.append((parts, entry))
                self._enter(parts)
            elif not parts or entry.issparse() or entry.isdev() != entry.isfifo():
                raise FileError(f"The archive entry {entry.name!r} is of a kind that cannot be copied.")
            elif entry.isreg():
                self._add_file(parts, entry, source)
            else:
                self._add_special(parts, entry)
        except OSError as error:
            error.filename = os.path.join(self._top, *parts)
            raise

    def finish(self) -> None:
        """Directories get their modes last, since a read-only one could not be filled."""
        for parts, entry in reversed(self._directories):
            self._describe(self._enter(parts), entry)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _enter(self, parts: list[str]) -> int:
        if not self._descriptors:
            os.makedirs(self._top, exist_ok=True)
            self._descriptors.append(os.open(self._top, os.O_RDONLY | os.O_DIRECTORY))
        if self._names == parts:
            return self._descriptors[-1]
        while self._names != parts[: len(self._names)]:
            self._names.pop()
            os.close(self._descriptors.pop())
        for part in parts[len(self._names) :]:
            parent = self._descriptors[-1]
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=parent)
            self._descriptors.append(
                os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            )
            self._names.append(part)
        return self._descriptors[-1]

    def _add_file(self, parts: list[str], entry: tarfile.TarInfo, source: Source) -> None:
        directory = self._enter(parts[:-1])
        small = 0 <= entry.size <= CHUNK
        pieces = [source.take(entry.size)] if small else source.pieces(entry.size)
        with replacing(directory, parts[-1], at_once=small) as descriptor:
            for piece in pieces:
                write_all(descriptor, piece)
            self._describe(descriptor, entry)

    def _add_special(self, parts: list[str], entry: tarfile.TarInfo) -> None:
        leaf = parts[-1]
        with contextlib.ExitStack() as stack:
            if entry.islnk():
                *folders, original = split_name(entry.linkname) or ["."]
                origin = os.dup(self._enter(folders))
                stack.callback(os.close, origin)
            directory = self._enter(parts[:-1])
            with contextlib.suppress(FileNotFoundError):
                os.unlink(leaf, dir_fd=directory)
            if entry.islnk():
                os.link(original, leaf, src_dir_fd=origin, dst_dir_fd=directory, follow_symlinks=False)
                return
        if entry.issym():
            os.symlink(entry.linkname, leaf, dir_fd=directory)
        else:
            os.mkfifo(leaf, entry.mode & 0o777, dir_fd=directory)
        if self._owner:
            os.chown(leaf, *self._owner(entry), dir_fd=directory, follow_symlinks=False)

    def _describe(self, descriptor: int, entry: tarfile.TarInfo) -> None:
        mode = entry.mode & 0o7777
        if self._owner:
            os.fchown(descriptor, *self._owner(entry))
        else:
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        os.fchmod(descriptor, mode)
        os.utime(descriptor, (entry.mtime, entry.mtime))
        if self._finish:
            self._finish(descriptor, entry)
