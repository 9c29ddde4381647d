"""What a sandbox may reach, and what it was refused."""

from datetime import datetime
from typing import Literal

import msgspec

Preset = Literal["balanced", "deny-all", "allow-all"]

DenialReason = Literal[
    "not-allowed",  # Neither the preset nor an allow rule names it.
    "deny-rule",
    "private-address",
    "name-mismatch",  # TLS or HTTP asked for another host than the one looked up.
    "unknown-address",  # A synthetic address that this sandbox was not given.
    "too-many-connections",
    "unreachable",  # Allowed, but the lookup or the connection failed.
]


class NetworkPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    preset: Preset = "balanced"
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Denial(msgspec.Struct, frozen=True):
    """The attempts on one host and port that the gateway turned down for one reason."""

    host: str
    port: int | None  # None when the name lookup itself was refused.
    reason: DenialReason
    rule: str | None  # The deny rule that matched, as it was written.
    count: int
    last_seen: datetime
    detail: str = ""
