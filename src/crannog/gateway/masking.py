"""Hiding secrets' values in what a server sends back. A mask is as long as its value, so framing holds."""

import base64
import functools
import html
import json
from urllib.parse import quote

# A shorter match could be chance, and holding it back would delay a stream's ordinary text.
_SHORTEST_HELD = 4
_SHORTEST_BASE64 = 8


class Masker:
    """For one stream, which may be cut anywhere."""

    def __init__(self, values: tuple[str, ...]) -> None:
        self._spellings = _spellings(values)
        self._tail = b""  # It may be the start of a value.
        self._passed_on = 0  # So much of the tail.

    def mask(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def feed(self, chunk: bytes, *, may_hold: bool = True) -> bytes:
        """What may be passed on now. `feed(b"", may_hold=False)` gives up the rest."""
        data = self.mask(self._tail + chunk)
        start = min((_start_of(spelling, data) for spelling in self._spellings), default=len(data))
        is_held = may_hold and len(data) - start >= _SHORTEST_HELD
        end = max(start, self._passed_on) if is_held else len(data)
        ready = data[self._passed_on : end]
        self._tail, self._passed_on = data[start:], end - start
        return ready


def _start_of(spelling: bytes, data: bytes) -> int:
    """Where the longest end of `data` begins that `spelling` starts with."""
    view, start = memoryview(data), max(len(data) - len(spelling), 0)
    while (start := data.find(spelling[0], start)) >= 0:
        if spelling.startswith(view[start:]):
            return start
        start += 1
    return len(data)


@functools.lru_cache(maxsize=256)
def _spellings(values: tuple[str, ...]) -> tuple[bytes, ...]:
    found = set()
    for value in values:
        in_json = json.dumps(value)[1:-1]
        texts = (value, quote(value), quote(value, safe=""), html.escape(value), in_json)
        found |= {text.encode() for text in (*texts, in_json.replace("/", "\\/"))}
        for offset in range(3):  # In Basic authentication it follows a user's name of any length.
            data = bytes(offset) + value.encode()
            certain = base64.b64encode(data)[(0, 2, 3)[offset] : len(data) * 4 // 3]
            found |= {certain} if len(certain) >= _SHORTEST_BASE64 else set()
    return tuple(sorted(found, key=len, reverse=True))
