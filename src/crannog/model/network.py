"""What a sandbox may reach."""

from typing import Literal

import msgspec

Preset = Literal["balanced", "deny-all", "allow-all"]


class NetworkPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    preset: Preset = "balanced"
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
