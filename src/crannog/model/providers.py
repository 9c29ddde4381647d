"""Where sandboxes can run, and what each provider declares of itself."""

from typing import Literal, get_args

import msgspec

AUTO = "auto"
CLOUD = "cloud"  # The server's default provider, whatever its name.
NATIVE = "native"

ProviderStatus = Literal["pending", "online", "draining", "offline", "unavailable"]

# What stands between a sandbox and the host's kernel, the weakest first.
Isolation = Literal["shared-kernel", "user-kernel", "virtual-machine"]
ISOLATIONS: tuple[Isolation, ...] = get_args(Isolation)
WEAKEST = ISOLATIONS[0]

CAPABILITIES = {
    "mounts": "Shares directories of the daemon's host",
    "snapshots": "Takes snapshots, forks and checkpoints",
    "memory": "Keeps processes through hibernation, and in snapshots and forks",
    "diff": "Lists what a sandbox has changed",
    "renewal": "Moves a piece of work onto its profile's new version",
    "packages": "Receives the packages of managed agents",
    "public_ports": "May publish a port to anyone",
    "all_secrets": "Gets every secret, and not only those that were granted to runners",
}


class Declaration(msgspec.Struct, frozen=True):
    """A provider at its best. The table in docs/providers.md is made from these."""

    isolation: Isolation
    capabilities: frozenset[str]
    needs: str
    costs: str


def _all_but(*lacking: str) -> frozenset[str]:
    return frozenset(CAPABILITIES) - set(lacking)


DECLARATIONS = {
    NATIVE: Declaration(
        "shared-kernel",
        _all_but("memory"),
        needs="Linux with user namespaces",
        costs="A flaw in the host's kernel is a way out",
    ),
    "gvisor": Declaration(
        "user-kernel",
        _all_but("mounts"),
        needs="`runsc` on PATH",
        costs="Slower starts, system calls and files",
    ),
    "microvm": Declaration(
        "virtual-machine",
        _all_but("memory", "mounts"),
        needs="QEMU, virtiofsd, a kernel and KVM, on x86-64",
        costs="The slowest start, and a kernel's memory for each sandbox",
    ),
    "kubernetes": Declaration(
        "shared-kernel",
        _all_but("mounts", "memory", "diff", "renewal"),
        needs="A cluster",
        costs="Starts take seconds, and hibernating copies the files out",
    ),
}
ON_A_MACHINE = (NATIVE, "gvisor", "microvm")  # They share its images, layers and gateway.


def strength(isolation: Isolation | None) -> int:
    return ISOLATIONS.index(isolation or WEAKEST)


class LeastIsolation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a workspace requires of all its sandboxes."""

    least: Isolation


class ProviderInfo(msgspec.Struct, frozen=True):
    """`kind` is `runner`, or else its name. `usable` says whether the caller may ask for it.

    `missing` is what the host lacks for one that is `unavailable`.
    """

    name: str
    kind: str
    status: ProviderStatus
    is_default: bool
    usable: bool
    capabilities: tuple[str, ...]
    labels: dict[str, str]
    opens_private: bool
    sandboxes: int
    isolation: Isolation = WEAKEST
    missing: str | None = None
