"""Where sandboxes can run."""

from typing import Literal

import msgspec

AUTO = "auto"
CLOUD = "cloud"  # The server's default provider, whatever its name.

ProviderStatus = Literal["pending", "online", "draining", "offline"]

CAPABILITIES = {
    "mounts": "Shares directories of the daemon's host",
    "snapshots": "Takes snapshots, forks and checkpoints",
    "diff": "Lists what a sandbox has changed",
    "renewal": "Moves a piece of work onto its profile's new version",
    "packages": "Receives the packages of managed agents",
    "public_ports": "May publish a port to anyone",
    "all_secrets": "Gets every secret, and not only those that were granted to runners",
}


class ProviderInfo(msgspec.Struct, frozen=True):
    """`kind` is `runner`, or else its name. `usable` says whether the caller may ask for it."""

    name: str
    kind: str
    status: ProviderStatus
    is_default: bool
    usable: bool
    capabilities: tuple[str, ...]
    labels: dict[str, str]
    opens_private: bool
    sandboxes: int
