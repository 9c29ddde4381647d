"""Writes that are whole or absent."""

from __future__ import annotations

import contextlib
import os
import select

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


@contextlib.contextmanager
def replacing(directory: int, name: str, *, at_once: bool = False) -> Iterator[int]:
    """A descriptor whose content takes the place of `name` if the block ends well.

    With `at_once`, the caller has all the content in hand, so a new file is spared the rename.
    """
    descriptor, draft = -1, name
    if at_once:
        with contextlib.suppress(FileExistsError):
            descriptor = os.open(name, _CREATE, 0o600, dir_fd=directory)
    if descriptor < 0:
        draft = f".crannog-{os.urandom(8).hex()}"
        descriptor = os.open(draft, _CREATE, 0o600, dir_fd=directory)
    try:
        yield descriptor
        if draft != name:
            os.rename(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
    except BaseException:
        os.unlink(draft, dir_fd=directory)
        raise
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes | bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Whoever shares a pipe or terminal may have made it non-blocking.
            select.select([], [descriptor], [])


def sync_path(path: str | os.PathLike[str]) -> None:
    """Of a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: str, data: bytes) -> None:
    """Only its owner can read the file, and it survives a power cut."""
    directory = os.open(os.path.dirname(path), os.O_RDONLY)
    try:
        with replacing(directory, os.path.basename(path)) as file:
            write_all(file, data)
            os.fsync(file)
        os.fsync(directory)
    finally:
        os.close(directory)
