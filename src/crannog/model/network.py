"""What a sandbox may reach, and what came of its attempts."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

Preset = Literal["balanced", "deny-all", "allow-all"]

Reason = Literal[
    "allowed",
    "not-allowed",  # Neither the preset nor an allow rule names it.
    "deny-rule",
    "private-address",
    "name-mismatch",  # TLS or HTTP asked for another host than the one looked up.
    "bad-request",  # On opened traffic: not HTTP/1, or open to two readings.
    "bad-certificate",  # On opened traffic: the server's.
    "client-handshake",  # On opened traffic: the sandbox's program did not finish TLS with the gateway.
    "unknown-address",  # A synthetic address that this sandbox was not given.
    "too-many-connections",
    "unreachable",  # Allowed, but the lookup or the connection failed.
]


class NetworkPolicy(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without a `preset`, a sandbox has its profile's, and a profile its workspace's."""

    preset: Preset | None = None
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class PolicyChange(NetworkPolicy, frozen=True, forbid_unknown_fields=True):
    """A preset to take, rules to add, and rules of either kind to `remove`; or `replace` all its own."""

    remove: Annotated[tuple[str, ...], msgspec.Meta(max_length=1000)] = ()
    replace: bool = False


class PolicyScope(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The workspace, unless one of these is given."""

    sandbox: Annotated[str, msgspec.Meta(min_length=1)] | None = None
    profile: Annotated[str, msgspec.Meta(min_length=1)] | None = None


class RuleInfo(msgspec.Struct, frozen=True):
    """`origin` is like `workspace`, `profile web`, `sandbox api`, `preset balanced` or `package source`."""

    action: Literal["allow", "deny"]
    rule: str
    origin: str


class PolicyInfo(msgspec.Struct, frozen=True):
    preset: Preset
    preset_origin: str
    rules: tuple[RuleInfo, ...]


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """`rule` is the one that decided, as it was written. The rules in `missing` would allow it."""

    host: str
    port: int | None  # None for the lookup of the name.
    reason: Reason
    rule: str | None = None
    origin: str | None = None
    detail: str = ""
    missing: tuple[str, ...] = ()

    @property
    def allowed(self) -> bool:
        return self.reason == "allowed"


class NetworkEvent(Verdict, frozen=True, kw_only=True):
    """One sandbox's attempts on a host and port that ended in the same way."""

    count: int
    last_seen: datetime
    sandbox: str = ""


def allow_command(rules: list[str], *options: str) -> str:
    """The line that adds these rules. A sandbox chose their hosts, so they must stay arguments."""
    import shlex

    dashes = ["--"] if any(rule.startswith("-") for rule in rules) else []
    return shlex.join(["crannog", "policy", "allow", *options, *dashes, *rules])
