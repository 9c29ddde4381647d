"""JSON from a sandbox, where a few megabytes of empty objects would take seconds and a gigabyte to parse."""

import json
from typing import Any

from crannog.model.errors import TooLargeError

MAX_VALUES = 300_000


def parse(text: bytes) -> Any:
    """Raises ValueError, or TooLargeError, which is one. NaN and the infinities become None."""
    if len(text) > MAX_VALUES and _count_values(text) > MAX_VALUES:
        raise TooLargeError(f"The message holds more than {MAX_VALUES:,} values.")
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except RecursionError:
        raise TooLargeError("The message is nested too deeply.") from None


def _count_values(text: bytes) -> int:
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if (strings := unescaped.count(b'"') // 2) > MAX_VALUES:
        return strings
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    return sum(map(outside_strings.count, (b",", b"[", b"{")))
