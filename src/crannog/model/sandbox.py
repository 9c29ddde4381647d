"""What is asked of a sandbox, and what is known about one."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.network import NetworkPolicy
from crannog.model.ports import Port
from crannog.model.providers import WEAKEST, Isolation
from crannog.model.sizes import Limits, Size

Status = Literal["creating", "running", "paused", "failed", "destroyed"]
Kept = Literal["memory", "disk"]
OnTimeout = Literal["stop", "delete"]

Seconds = Annotated[float, Meta(ge=0, le=3650 * 86400)]
Word = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f\ud800-\udfff]*\Z")]
# The surrogates left over stand for bytes that are not UTF-8.
PathText = Annotated[
    str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00\ud800-\udc7f\udd00-\udfff]*$")
]
Labels = Annotated[dict[Word, Word], Meta(max_length=64)]
Names = Annotated[tuple[Word, ...], Meta(max_length=100)]
SecretNames = Names

WORKSPACE_DIRECTORY = "/workspace"
ENVFILE_LABEL = "envfile"


class Mount(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A directory of the host, shown inside a local sandbox."""

    source: PathText
    target: PathText = WORKSPACE_DIRECTORY
    read_only: bool = False


class SandboxSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What is left out is as the profile has it. For `ttl` and `idle_timeout`, 0 is never."""

    image: PathText | None = None
    snapshot: Word | None = None
    files_only: bool = False  # Without the processes that the snapshot holds.
    name: Word | None = None
    profile: Word | None = None
    provider: Word | None = None
    runner_labels: Labels = {}  # Only a runner with all of these will do.
    size: str | Size | None = None
    mounts: Annotated[tuple[Mount, ...], Meta(max_length=32)] = ()
    env: dict[str, str] = {}
    environment: Word | None = None
    secrets: SecretNames = ()
    network: NetworkPolicy = NetworkPolicy()
    own_rules_only: bool = False  # While its own preset is deny-all, no wider scope's allow rule counts.
    key: Word | None = None
    used_by: Labels = {}
    wait: Seconds = 10
    ttl: Seconds | None = None
    on_timeout: OnTimeout | None = None
    idle_timeout: Seconds | None = None
    agent: Word | None = None
    model: Word | None = None
    skills: Names | None = None  # By default, all the workspace's.
    mcp: Names = ()


class Term(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A new time to live from now, where 0 is none; or with `extend`, time added to what is left."""

    seconds: Seconds
    extend: bool = False
    on_timeout: OnTimeout | None = None


class Hibernation(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`memory` insists on saving its processes, or ends them. By default they are saved if possible."""

    memory: bool | None = None


class Holder(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A client process. When it ends, the sandbox is deleted.

    On the daemon's machine it is known by its pid. A server knows it by the `presence` that it keeps open.
    """

    pid: Annotated[int, Meta(ge=1, le=1 << 22)] | None = None
    pid_namespace: Word | None = None
    presence: Word | None = None


class SandboxInfo(msgspec.Struct, frozen=True):
    """`processes_kept`: those of a paused one will go on; those of a running one came from before its start.

    `processes_lost` says why they were not kept, where they should have been.
    """

    id: str
    name: str
    status: Status
    kept: Kept | None
    provider: str
    profile: str
    profile_version: int
    image: str
    size: Limits
    mounts: tuple[Mount, ...]
    network: NetworkPolicy  # Its own rules and secrets, without its profile's and workspace's.
    environment: str | None
    secrets: tuple[str, ...]
    key: str | None
    used_by: dict[str, str]
    workspace: str
    owner: str
    shared_with: tuple[str, ...]
    created_at: datetime
    failure: str | None
    snapshot: str | None
    branch: str | None
    last_active_at: datetime
    expires_at: datetime | None
    on_timeout: OnTimeout
    ports: tuple[Port, ...]
    generation: int  # How many times it has started.
    agent: str | None = None
    mcp: tuple[str, ...] = ()
    session: str | None = None
    isolation: Isolation = WEAKEST
    processes_kept: bool = False
    processes_lost: str | None = None

    @property
    def has_only_files(self) -> bool:
        return self.kept == "disk" and not self.processes_kept

    @property
    def state(self) -> str:
        """Its status in words, with what a pause has kept."""
        with_processes = ", with processes" * (self.kept == "disk" and self.processes_kept)
        return f"{self.status} ({self.kept}{with_processes})" if self.kept else self.status


class Inactive(msgspec.Struct, frozen=True):
    """A sandbox that `prune` would destroy. `unsaved` names its Git work that exists nowhere else."""

    sandbox: SandboxInfo
    unsaved: tuple[str, ...]
    token: str


class SandboxFilter(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A sandbox must have one of the statuses, and every label. A label is `KEY` or `KEY=VALUE`."""

    status: tuple[Status, ...] = ()
    profile: Word | None = None
    label: tuple[str, ...] = ()
