"""The wire format of SFTP version 3."""

from __future__ import annotations

import os
import struct

MAX_PACKET = 1 << 18  # OpenSSH's client accepts no more.
MAX_DATA = MAX_PACKET - 1024

VERSION, STATUS, HANDLE, DATA, NAME, ATTRS, EXTENDED_REPLY = 2, 101, 102, 103, 104, 105, 201
OK, EOF, NO_SUCH_FILE, PERMISSION_DENIED, FAILURE, BAD_MESSAGE, OP_UNSUPPORTED = 0, 1, 2, 3, 4, 5, 8

_SIZE, _OWNER, _MODE, _TIMES = 1, 2, 4, 8
_LAST_TIME = (1 << 32) - 1

Reply = tuple[int, bytes]


class Attributes:
    """Those that a request asks to set."""

    def __init__(self, request: Request) -> None:
        flags = request.number()
        self.size = request.offset() if flags & _SIZE else None
        self.owner = (request.number(), request.number()) if flags & _OWNER else None
        self.mode = request.number() & 0o7777 if flags & _MODE else None
        self.times = (request.number(), request.number()) if flags & _TIMES else None


class Request:
    """Each call takes the next field. One that is missing raises ValueError."""

    def __init__(self, packet: bytes) -> None:
        self._rest = memoryview(packet)

    def take(self, count: int) -> memoryview:
        if count > len(self._rest):
            raise ValueError("The request is cut short")
        field, self._rest = self._rest[:count], self._rest[count:]
        return field

    def number(self) -> int:
        return int.from_bytes(self.take(4))

    def offset(self) -> int:
        return int.from_bytes(self.take(8))

    def data(self) -> memoryview:
        return self.take(self.number())

    def text(self) -> bytes:
        text = bytes(self.data())
        if b"\0" in text:
            raise ValueError("A name holds a NUL character")
        return text


def string(content: bytes) -> bytes:
    return len(content).to_bytes(4) + content


def status(code: int, message: str = "") -> Reply:
    return STATUS, code.to_bytes(4) + string(message.encode()) + string(b"en")


def attributes(found: os.stat_result) -> bytes:
    times = [min(max(int(time), 0), _LAST_TIME) for time in (found.st_atime, found.st_mtime)]
    flags = _SIZE | _OWNER | _MODE | _TIMES
    return struct.pack(">IQ5I", flags, found.st_size, found.st_uid, found.st_gid, found.st_mode, *times)


def names(entries: list[bytes]) -> Reply:
    return NAME, len(entries).to_bytes(4) + b"".join(entries)


def one_name(name: bytes) -> Reply:
    return names([string(name) * 2 + bytes(4)])
