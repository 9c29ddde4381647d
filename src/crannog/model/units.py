"""Amounts of bytes and of time, as people type them."""

import math
import re
from datetime import timedelta

from crannog.model.errors import InvalidRequestError

Duration = float | str | timedelta

_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?)"
_PREFIXES = "KMGT"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 3650 * _SECONDS["d"]


def parse_bytes(amount: int | str) -> int:
    """`512M`, `2 GB` and `2GiB` all count in powers of 1024, as Docker does."""
    match = re.fullmatch(rf"{_NUMBER} ?(?:([{_PREFIXES}])I?)?B?", str(amount).strip().upper())
    if not match:
        raise InvalidRequestError(f"{amount!r} is not an amount of bytes.", "Write it like 512M or 2G.")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1 << 10 * power))


def format_bytes(count: float) -> str:
    for prefix in ("", *_PREFIXES):
        if count < 1024 or prefix == _PREFIXES[-1]:
            break
        count /= 1024
    return f"{round(count, 1):g} {prefix}B"


def parse_duration(duration: Duration) -> float:
    """Seconds, from a number, a `timedelta` or text such as `1h30m`."""
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str):
        text = duration.replace(" ", "").lower()
        part = rf"{_NUMBER}(ms|[smhd])"
        if re.fullmatch(_NUMBER, text):
            seconds = float(text)
        elif re.fullmatch(f"(?:{part})+", text):
            seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
        else:
            seconds = math.nan
    else:
        seconds = float(duration)
    if not 0 <= seconds <= _LONGEST:
        raise InvalidRequestError(
            f"{duration!r} is not a duration between zero and ten years.", "Write it like 90, 90s or 1h30m."
        )
    return seconds


def format_duration(seconds: float) -> str:
    """The largest whole unit only, for tables."""
    unit = next((unit for unit in "dhm" if seconds >= _SECONDS[unit]), "s")
    return f"{int(max(seconds, 0) // _SECONDS[unit])}{unit}"
