"""A message is the count of frames received so far, and then frames. With none it is a heartbeat."""

import struct
from collections.abc import Iterator

OPEN = 1  # With the name of what to connect to.
DATA = 2
CREDIT = 3  # With the number of further bytes that may be sent.
END = 4  # No more data in this direction.
CLOSE = 5  # Nor in the other.

COUNT = struct.Struct(">Q")
HEADER = struct.Struct(">BQI")  # Kind, stream and length.


class ProtocolError(Exception):
    """The other end broke a rule, so nothing more of it can be used."""


def count_in(data: bytes | memoryview) -> int:
    if len(data) < COUNT.size:
        raise ProtocolError("a count is cut short")
    return int(COUNT.unpack_from(data)[0])


def frames_in(message: bytes) -> Iterator[tuple[int, int, memoryview]]:
    view, position = memoryview(message), COUNT.size
    while position < len(message):
        if position + HEADER.size > len(message):
            raise ProtocolError("a frame's header is cut short")
        kind, stream, length = HEADER.unpack_from(message, position)
        position += HEADER.size + length
        if position > len(message) or not OPEN <= kind <= CLOSE:
            raise ProtocolError("a frame is malformed")
        yield kind, stream, view[position - length : position]
