"""Hiding secrets' values in what a server sends back. A mask is as long as its value, so framing holds."""

import base64
import functools
import html
import json
from urllib.parse import quote

_SHORTEST_BASE64 = 8
_WORD_BYTES = bytes(range(0x21, 0x7F))


class Masker:
    """For one stream, which may be cut anywhere.

    A piece's last word is held back, since a value may begin in it. Whether one does must play no part:
    a sandbox could tell from the delay, and so guess the value letter by letter.
    """

    def __init__(self, values: tuple[str, ...]) -> None:
        self._spellings = _spellings(values)
        self._reach = max(map(len, self._spellings), default=0)
        self._tail = b""
        self.held = 0  # So much of the tail has not been passed on.

    def mask(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def feed(self, chunk: bytes, *, may_hold: bool = True) -> bytes:
        """What may be passed on now. If a value's start was let go, its rest is still masked."""
        start = len(self._tail) - self.held
        data = self.mask(self._tail + chunk)
        self._tail = data[max(len(data) - self._reach, 0) :]
        last_word = len(self._tail) - len(self._tail.rstrip(_WORD_BYTES))
        self.held = min(last_word, len(data) - start) if may_hold else 0
        return data[start : len(data) - self.held]

    def release(self) -> bytes:
        return self.feed(b"", may_hold=False)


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
