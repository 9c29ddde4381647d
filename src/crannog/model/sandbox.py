"""What is asked of a sandbox, and what is known about one."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.network import NetworkPolicy
from crannog.model.sizes import DEFAULT_SIZE, Limits, Size

Status = Literal["creating", "running", "paused", "failed", "destroyed"]
Kept = Literal["memory", "disk"]

Seconds = Annotated[float, Meta(ge=0, le=3650 * 86400)]
Word = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f\ud800-\udfff]*$")]
PathText = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
Labels = Annotated[dict[Word, Word], Meta(max_length=64)]

WORKSPACE_DIRECTORY = "/workspace"


class Mount(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A directory of the host, shown inside a local sandbox."""

    source: PathText
    target: PathText = WORKSPACE_DIRECTORY
    read_only: bool = False


class SandboxSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    image: PathText = "host"
    name: Word | None = None
    profile: Word = "default"
    provider: Word = "native"
    size: str | Size = DEFAULT_SIZE
    mounts: Annotated[tuple[Mount, ...], Meta(max_length=32)] = ()
    env: dict[str, str] = {}
    network: NetworkPolicy = NetworkPolicy()
    key: Word | None = None
    used_by: Labels = {}
    wait: Seconds = 10


class SandboxInfo(msgspec.Struct, frozen=True):
    id: str
    name: str
    status: Status
    kept: Kept | None
    provider: str
    profile: str
    image: str
    size: Limits
    mounts: tuple[Mount, ...]
    network: NetworkPolicy
    key: str | None
    used_by: dict[str, str]
    workspace: str
    owner: str
    created_at: datetime
    failure: str | None


class SandboxFilter(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A sandbox must have one of the statuses, and every label. A label is `KEY` or `KEY=VALUE`."""

    status: tuple[Status, ...] = ()
    profile: Word | None = None
    label: tuple[str, ...] = ()
