"""The framing of every byte stream: daemon to guest, and daemon to client.

A frame is one byte of kind, four bytes of big-endian length, and the payload.
Standard library only, because the guest imports it.
"""

from __future__ import annotations

import json
import struct

from crannog.model.errors import CrannogError, TooLargeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]
    Frame = tuple[int, bytes | memoryview]

# Guests outlive upgrades, so a guest refuses by name what a newer daemon asks of it.
PROTOCOL_VERSION = 1
MEDIA_TYPE = "application/vnd.crannog.frames"

DATA = 1  # File content, standard input or standard output.
STDERR = 2
EVENT = 3  # JSON. More frames follow.
END = 4  # JSON. The last frame of a stream that succeeded.
ERROR = 5  # JSON with code, message and hint. The last frame of a stream that failed.

HEADER = struct.Struct(">BI")
MAX_PAYLOAD = 32 << 20
CHUNK = 1 << 18

_decoder = json.JSONDecoder()


def parse(payload: bytes) -> Json:
    """For JSON that Crannog wrote. `json.loads` would run regular expressions, and so unshare their pages."""
    content: Json = _decoder.raw_decode(payload.decode())[0]
    return content


def message(kind: int, content: object) -> bytes:
    payload = json.dumps(content).encode()
    if len(payload) > MAX_PAYLOAD:
        raise TooLargeError(f"The answer is larger than {MAX_PAYLOAD >> 20} MiB.", "Ask for less at once.")
    return HEADER.pack(kind, len(payload)) + payload


def error_message(error: CrannogError) -> bytes:
    return message(ERROR, error.to_wire())


def join(frames: list[Frame]) -> bytes:
    return b"".join([part for kind, data in frames for part in (HEADER.pack(kind, len(data)), data)])


class Decoder:
    """Turns bytes into frames. JSON comes out whole; data comes out in pieces, as it arrives."""

    def __init__(self, largest: int = MAX_PAYLOAD) -> None:
        self._largest = largest
        self._kind = 0
        self._missing = 0
        self._held = bytearray()

    def feed(self, chunk: bytes | memoryview) -> list[Frame]:
        return self.feed_some(memoryview(chunk), len(chunk))[0]

    def feed_some(self, rest: memoryview, steps: int) -> tuple[list[Frame], memoryview]:
        """Also gives what is left after so many headers and payloads."""
        frames: list[Frame] = []
        while rest and steps:
            steps -= 1
            if not self._missing:
                rest = self._take_header(rest)
                continue
            piece, rest = rest[: self._missing], rest[self._missing :]
            self._missing -= len(piece)
            if self._kind <= STDERR:
                frames.append((self._kind, piece))
                continue
            self._held += piece
            if not self._missing:
                frames.append((self._kind, bytes(self._held)))
                self._held.clear()
        return frames, rest

    def _take_header(self, rest: memoryview) -> memoryview:
        wanted = HEADER.size - len(self._held)
        self._held += rest[:wanted]
        if len(self._held) == HEADER.size:
            self._kind, self._missing = HEADER.unpack(self._held)
            self._held.clear()
            if not DATA <= self._kind <= ERROR or self._missing > self._largest:
                raise CrannogError("The stream holds a malformed frame.")
        return rest[wanted:]
