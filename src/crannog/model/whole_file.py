"""Writes that are whole or absent."""

from __future__ import annotations

import os
import select

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class replacing:
    """A descriptor whose content takes the place of `name` if the block ends well.

    With `at_once`, the caller has all the content in hand, so a new file is spared the rename.
    """

    # A generator would take as long as writing a small file does.
    def __init__(self, directory: int, name: str, *, at_once: bool = False) -> None:
        self._directory, self._name, self._at_once = directory, name, at_once

    def __enter__(self) -> int:
        try:
            if self._at_once:
                return self._create(self._name)
        except FileExistsError:
            pass
        return self._create(f".crannog-{os.urandom(8).hex()}")

    def __exit__(self, failure: object, *_: object) -> None:
        is_whole, directory = False, self._directory
        try:
            if not failure and self._draft != self._name:
                os.rename(self._draft, self._name, src_dir_fd=directory, dst_dir_fd=directory)
            is_whole = not failure
        finally:
            os.close(self._descriptor)
            if not is_whole:
                os.unlink(self._draft, dir_fd=directory)

    def _create(self, draft: str) -> int:
        self._draft, self._descriptor = draft, os.open(draft, _CREATE, 0o600, dir_fd=self._directory)
        return self._descriptor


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
