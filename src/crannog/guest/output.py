"""A process's output, kept as the very frames that readers are sent.

The start lives in memory and the rest in files. Past the limit the oldest segment goes, unless a
reader still needs it: then the process is made to wait.
"""

from __future__ import annotations

import contextlib
import os

from crannog.model.whole_file import replacing, write_all
from crannog.model.wire import HEADER

_FIRST_SEGMENT = 1 << 14
_FILE_SEGMENT = 1 << 22
_MEMORY_LIMIT = 1 << 20  # Reached only while the disk is full.


class Segment:
    def __init__(self, start: int, name: str | None) -> None:
        self.start = start  # The offset of its first byte of output.
        self.name = name  # None while it lives in `memory`.
        self.memory = bytearray()
        self.size = 0  # With frame headers.
        self.next: Segment | None = None
        self.readers = 0


class Output:
    def __init__(self, directory: int, prefix: str, limit: int, *, durable: bool = False) -> None:
        self.directory = directory
        self.first = self.last = Segment(0, None)
        self.end = 0
        self.size = 0
        self._prefix = prefix
        self._limit = limit
        self._in_memory = 0
        self._file = -1
        self._small = 0 if durable else _FIRST_SEGMENT

    def append(self, kind: int, data: memoryview) -> None:
        header = HEADER.pack(kind, len(data))
        size = len(header) + len(data)
        if self.size + size <= self._small or not self._append_to_file(header, data, size):
            if self.last.name or self.last.size >= _FIRST_SEGMENT:
                self._begin(None)
            self.last.memory += header
            self.last.memory += data
            self._in_memory += size
        self._count(len(data))

    def splice(self, kind: int, pipe: int, most: int) -> int:
        """As `append`, for what a pipe holds, with one copy fewer. It gives 0 if it has taken nothing."""
        if not self._has_room():  # `append` begins the next file, so that none is ever empty.
            return 0
        file, position, count = self._file, self.last.size, 0
        with contextlib.suppress(OSError):
            # The header's place is taken first, so that a full disk cannot refuse it afterwards.
            if os.pwrite(file, bytes(HEADER.size), position) == HEADER.size:
                most = min(most, self._limit // 4)
                count = os.splice(pipe, file, most, None, position + HEADER.size, os.SPLICE_F_NONBLOCK)
        if count:
            os.pwrite(file, HEADER.pack(kind, count), position)
            self._count(count)
        else:
            with contextlib.suppress(OSError):
                os.ftruncate(file, position)
        return count

    def lower_limit(self, limit: int) -> None:
        self._limit = min(self._limit, limit)

    def make_room(self) -> bool:
        """Drops what is over the limit. False if a reader is in the way."""
        while (self.size > self._limit or self._in_memory > _MEMORY_LIMIT) and self.first.next:
            if self.first.readers:
                return False
            self._drop(self.first)
            self.first = self.first.next
        return True

    def locate(self, offset: int) -> tuple[Segment, int, bytes]:
        """Where `offset` lies: its segment, the position there, and a header for the rest of its frame."""
        segment = self.first
        while segment.next and segment.next.start <= offset:
            segment = segment.next
        if offset >= self.end:
            return segment, segment.size, b""
        position, skip = 0, offset - segment.start
        frames = self.load(segment) if skip else b""
        while skip:
            kind, length = HEADER.unpack_from(frames, position)
            position += HEADER.size + min(skip, length)
            if skip < length:
                return segment, position, HEADER.pack(kind, length - skip)
            skip -= length
        return segment, position, b""

    def save(self) -> None:
        """Moves what is in memory to files, as far as the disk allows."""
        self._small = 0
        segment: Segment | None = self.first
        while segment:
            if segment.memory:
                name = f"{self._prefix}.{segment.start}"
                with contextlib.suppress(OSError), replacing(self.directory, name, at_once=True) as file:
                    write_all(file, segment.memory)
                    self._in_memory -= segment.size
                    segment.name, segment.memory = name, bytearray()
            segment = segment.next

    def restore(self, starts: list[int]) -> None:
        """From the files of an earlier start. Only the last is read, since a crash may have cut it short."""
        for start in sorted(starts):
            self.end = start
            self._begin(name := f"{self._prefix}.{start}")
            self.last.size = os.stat(name, dir_fd=self.directory).st_size
            self.size += self.last.size
        if not self.first.next:
            return
        self.first = self.first.next
        frames, position = self.load(self.last), 0
        while position + HEADER.size <= len(frames):
            length = HEADER.unpack_from(frames, position)[1]
            if not 0 < length <= len(frames) - position - HEADER.size:
                break
            position, self.end = position + HEADER.size + length, self.end + length
        self.size, self.last.size = self.size - self.last.size + position, position
        if position < len(frames):  # At the next restore it may not be the last.
            with (
                contextlib.suppress(OSError),
                open(os.open(name, os.O_WRONLY, dir_fd=self.directory), "wb") as file,
            ):
                file.truncate(position)

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            self._file = -1

    def discard(self) -> None:
        self.close()
        segment: Segment | None = self.first
        while segment:
            self._drop(segment)
            segment = segment.next

    def _count(self, length: int) -> None:
        self.last.size += HEADER.size + length
        self.size += HEADER.size + length
        self.end += length

    def _append_to_file(self, header: bytes, data: memoryview, size: int) -> bool:
        try:
            return os.pwritev(self._file_with_room(), (header, data), self.last.size) == size
        except OSError:
            return False

    def _has_room(self) -> bool:
        return self._file >= 0 and self.last.size < min(_FILE_SEGMENT, self._limit // 4)

    def _file_with_room(self) -> int:
        if not self._has_room():
            name = f"{self._prefix}.{self.end}"
            file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=self.directory)
            self._begin(name)
            self._file = file
        return self._file

    def _begin(self, name: str | None) -> None:
        self.close()
        self.last.next = Segment(self.end, name)
        self.last = self.last.next

    def load(self, segment: Segment) -> bytes | bytearray:
        if not segment.name:
            return segment.memory
        with open(os.open(segment.name, os.O_RDONLY, dir_fd=self.directory), "rb", buffering=0) as file:
            return file.read()

    def _drop(self, segment: Segment) -> None:
        self.size -= segment.size
        self._in_memory -= len(segment.memory)
        if segment.name:
            with contextlib.suppress(OSError):
                os.unlink(segment.name, dir_fd=self.directory)
