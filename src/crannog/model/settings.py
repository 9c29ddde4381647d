"""The daemon's settings. Each is read at its start from CRANNOG_ and the name in capitals."""

import os
import shutil
from pathlib import Path

import msgspec

from crannog.model.errors import InvalidRequestError
from crannog.model.units import parse_bytes


class Settings(msgspec.Struct, frozen=True):
    home: Path
    memory_reserve: int
    disk_reserve: int


def read_settings(home: Path) -> Settings:
    return Settings(
        home=home,
        memory_reserve=_amount("MEMORY_RESERVE", 256 << 20),
        disk_reserve=_amount("DISK_RESERVE", min(1 << 30, shutil.disk_usage(home).total // 5)),
    )


def _amount(name: str, default: int) -> int:
    try:
        return parse_bytes(os.environ.get(f"CRANNOG_{name}") or default)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"CRANNOG_{name}: {error.message}", error.hint) from None
