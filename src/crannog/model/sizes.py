"""How much a sandbox may use. These are caps, not reservations."""

import msgspec

from crannog.model.errors import InvalidRequestError
from crannog.model.units import format_bytes, parse_bytes

GIB = 1 << 30
NAMED_SIZES = {"micro": (1, 2), "small": (2, 4), "medium": (4, 8), "large": (8, 16), "xl": (16, 32)}
DEFAULT_SIZE = "small"


class Size(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An explicit size. What is left out is as in `small`."""

    cpus: float = NAMED_SIZES[DEFAULT_SIZE][0]
    memory: int | str = NAMED_SIZES[DEFAULT_SIZE][1] * GIB
    disk: int | str = 10 * GIB
    pids: int = 4096


class Limits(msgspec.Struct, frozen=True):
    """A size in plain numbers. `name` is `custom` for an explicit one."""

    name: str
    cpus: float
    memory: int
    disk: int
    pids: int


def named_size(name: str) -> Size:
    if name not in NAMED_SIZES:
        raise InvalidRequestError(f"There is no size {name!r}.", f"Use one of {', '.join(NAMED_SIZES)}.")
    cpus, gibibytes = NAMED_SIZES[name]
    return Size(cpus=cpus, memory=gibibytes * GIB)


def limits_of(size: str | Size) -> Limits:
    name, size = (size, named_size(size)) if isinstance(size, str) else ("custom", size)
    limits = Limits(name, size.cpus, parse_bytes(size.memory), parse_bytes(size.disk), size.pids)
    for field, lowest, highest, show in (
        ("cpus", 0.05, 1024, str),
        ("memory", 16 << 20, 1 << 46, format_bytes),
        ("disk", 16 << 20, 1 << 50, format_bytes),
        ("pids", 8, 1 << 20, str),
    ):
        value = getattr(limits, field)
        if not lowest <= value <= highest:
            raise InvalidRequestError(
                f"{field} must be between {show(lowest)} and {show(highest)}, not {show(value)}."
            )
    return limits
