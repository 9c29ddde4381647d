"""Turns a file or directory into a tar stream whose top entry is named `.`."""

from __future__ import annotations

import os
import stat
import tarfile

from crannog.model.errors import FileError
from crannog.model.tar_headers import header_of
from crannog.model.wire import CHUNK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Amend = Callable[[tarfile.TarInfo, os.stat_result], None]

_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


def pack(top: str, amend: Amend | None = None, hollow: tuple[str, ...] = ()) -> Iterator[bytes]:
    """Only `top` itself is followed if it is a link. Sockets and devices are left out.

    `amend` may change each entry, and add PAX headers to it. The `hollow` directories come out empty.
    """
    batch = bytearray()
    for piece in _pieces(top, amend, hollow):
        if len(piece) == CHUNK and not batch:
            yield piece
            continue
        batch += piece
        if len(batch) >= CHUNK:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch) + bytes(2 * tarfile.BLOCKSIZE)


def walk(top: str, hollow: tuple[str, ...] = ()) -> Iterator[tuple[str, int | None, str, os.stat_result]]:
    """Each entry as (name in the archive, descriptor of its directory, name there, status).

    Descriptors keep the walk inside `top` even if a sandbox that shares the tree swaps in a link.
    """
    top = os.path.realpath(top, strict=True)
    status = os.stat(top)
    if not stat.S_ISDIR(status.st_mode) and not stat.S_ISREG(status.st_mode):
        raise FileError(f"{top} is neither a file nor a directory.")
    yield from _walk(".", None, top, status, hollow)


def _walk(
    name: str, parent: int | None, leaf: str, status: os.stat_result, hollow: tuple[str, ...]
) -> Iterator[tuple[str, int | None, str, os.stat_result]]:
    yield name, parent, leaf, status
    if not stat.S_ISDIR(status.st_mode) or name in hollow:
        return
    directory = _open(name, parent, leaf, os.O_DIRECTORY)
    try:
        for child in sorted(os.listdir(directory)):
            status = os.lstat(child, dir_fd=directory)
            if stat.S_ISDIR(status.st_mode):
                yield from _walk(f"{name}/{child}", directory, child, status, hollow)
            else:
                yield f"{name}/{child}", directory, child, status
    finally:
        os.close(directory)


def _open(name: str, parent: int | None, leaf: str, flags: int) -> int:
    try:
        return os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=parent)
    except OSError as error:
        error.filename = leaf if parent is None else name
        raise


def _pieces(top: str, amend: Amend | None, hollow: tuple[str, ...]) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    for name, parent, leaf, status in walk(top, hollow):
        kind = _TYPES.get(stat.S_IFMT(status.st_mode))
        if kind is None:
            continue
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode, entry.mtime = kind, stat.S_IMODE(status.st_mode), int(status.st_mtime)
        entry.uid, entry.gid = status.st_uid, status.st_gid
        if kind == tarfile.SYMTYPE:
            entry.linkname = os.readlink(leaf, dir_fd=parent)
        elif kind == tarfile.REGTYPE:
            first = (
                first_names.setdefault((status.st_dev, status.st_ino), name) if status.st_nlink > 1 else name
            )
            if first == name:
                entry.size = status.st_size
            else:
                entry.type, entry.linkname = tarfile.LNKTYPE, first
        if amend:
            amend(entry, status)
        yield header_of(entry, is_pax=amend is not None)
        if entry.size:
            yield from _content(_open(name, parent, leaf, os.O_NONBLOCK), entry)


def _content(descriptor: int, entry: tarfile.TarInfo) -> Iterator[bytes]:
    try:
        missing = entry.size
        while missing:
            piece = os.read(descriptor, min(missing, CHUNK))
            if not piece:
                raise FileError(f"{entry.name} shrank while it was being copied.")
            missing -= len(piece)
            yield piece
        yield bytes(-entry.size % tarfile.BLOCKSIZE)
    finally:
        os.close(descriptor)
