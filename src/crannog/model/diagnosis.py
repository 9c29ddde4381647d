"""What a host offers, and what the daemon says of itself."""

from typing import Literal

import msgspec


class Check(msgspec.Struct, frozen=True):
    """`warning` means that sandboxes run, with less than they could have."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


class Health(msgspec.Struct, frozen=True):
    version: str
    pid: int
