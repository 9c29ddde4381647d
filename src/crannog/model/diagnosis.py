"""What a host offers, and what the daemon says of itself."""

from typing import Literal

import msgspec

from crannog.model.errors import UnsupportedError

_FOR_TENANTS = ("isolation", "cpu limit", "memory limit", "pids limit")


class Check(msgspec.Struct, frozen=True):
    """`warning` means that sandboxes run, with less than they could have."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


def require_hard_limits(checks: list[Check], purpose: str) -> None:
    for check in checks:
        if check.name in _FOR_TENANTS and check.status != "ok":
            raise UnsupportedError(
                f"This host cannot {purpose}. Its {check.name}: {check.detail}.", check.fix
            )


class Health(msgspec.Struct, frozen=True):
    version: str
    pid: int
