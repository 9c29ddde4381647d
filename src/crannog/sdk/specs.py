"""The request for a new sandbox, from the keywords of `Sandbox.create`."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from crannog.model.network import NetworkPolicy
from crannog.model.sandbox import SandboxSpec
from crannog.model.units import parse_duration
from crannog.sdk.arguments import image_reference, parse_mounts, strings

_READERS: dict[str, Callable[[Any], object]] = {
    "image": image_reference,
    "mounts": lambda mounts: parse_mounts(mounts or ()),
    "snapshot": lambda snapshot: getattr(snapshot, "id", snapshot),
    **dict.fromkeys(("env", "used_by", "runner_labels"), dict),
    **dict.fromkeys(("secrets", "skills", "mcp"), strings),
    **dict.fromkeys(("wait", "ttl", "idle_timeout"), parse_duration),
}


def sandbox_spec(network: Any = None, allow: Any = (), deny: Any = (), **keywords: Any) -> SandboxSpec:
    given: dict[str, Any] = {
        name: _READERS[name](value) if name in _READERS else value
        for name, value in keywords.items()
        if value is not None
    }
    return SandboxSpec(network=NetworkPolicy(network, strings(allow), strings(deny)), **given)


def only_once() -> str:
    """A header with which a request can be sent again and still makes one thing."""
    return f"idempotency-key: {os.urandom(16).hex()}\r\n"
