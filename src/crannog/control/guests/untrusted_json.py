"""JSON from a sandbox, where a few megabytes of empty objects would take seconds and a gigabyte to parse."""

import json
from typing import Any

from crannog.model.errors import TooLargeError
from crannog.model.json_values import has_more_values

MAX_VALUES = 300_000


def parse(text: bytes) -> Any:
    """Raises ValueError, or TooLargeError, which is one. NaN and the infinities become None."""
    if has_more_values(text, MAX_VALUES):
        raise TooLargeError(f"The message holds more than {MAX_VALUES:,} values.")
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except RecursionError:
        raise TooLargeError("The message is nested too deeply.") from None
