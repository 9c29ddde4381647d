"""What is stored."""

from typing import ClassVar, Literal

import msgspec

from crannog.model.agents import Outfit
from crannog.model.dashboard import AccessKind
from crannog.model.e2b import Network
from crannog.model.profiles import Service
from crannog.model.providers import WEAKEST, Isolation
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import Kept, OnTimeout, SandboxSpec, Status
from crannog.model.sizes import Limits, Size

# Only a user's sandbox can be found or listed. A `member` waits in a pool, and a `builder` runs a setup.
# A `tombstone` is a destroyed one that its node, being away, has still to delete.
Role = Literal["user", "member", "builder", "tombstone"]

# A holder whose death cannot be seen, or came with the machine's, and so deletes nothing.
UNWATCHED = (0, "")


class Record(msgspec.Struct, kw_only=True):
    """`generation` counts a sandbox's starts, so that news of an earlier one can be told from the present."""

    table: ClassVar[str]

    id: str
    workspace: str
    owner: str
    node: str
    name: str
    created_at: float
    generation: int = 0


class Preview(msgspec.Struct, frozen=True):
    """A port that a server has published. Its tokens are signed with `secret`."""

    port: int
    label: str
    origin: str  # Empty while the server has no preview domain.
    secret: str
    public: bool = False


class AccessRecord(msgspec.Struct, frozen=True):
    id: str
    kind: AccessKind
    member: str
    created_at: float
    expires_at: float


class E2bRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What E2B's API knows of a sandbox that it made. Its deadline is the sandbox's `expires_at`."""

    template: str
    started_at: float  # Or was last resumed.
    metadata: dict[str, str] = {}
    keys: tuple[str, ...] = ()  # The ids of those that were given its tokens.
    auto_pause: Kept | None = None
    auto_resume: bool = False
    keeps: Kept = "memory"  # In the pause that it is in, or that comes next.
    retention: int | None = None
    internet: bool | None = None
    network: Network | None = None

    @property
    def is_public(self) -> bool | None:
        """None if its creator did not say."""
        return self.network.allow_public_traffic if self.network else None


class ContextRecord(msgspec.Struct, frozen=True):
    """One of the interpreter's. `settings` is a digest of the variables that its kernel read at its start."""

    id: str
    language: str
    cwd: str
    process: str | None = None
    settings: str = ""
    has_state: bool = False
    loss: str | None = None  # What became of its last kernel, until a caller has been told.

    def in_a_fork(self) -> "ContextRecord":
        loss = "stayed in the sandbox that this is a fork of" if self.has_state else self.loss
        return msgspec.structs.replace(self, process=None, has_state=False, loss=loss)


class SandboxRecord(Record, kw_only=True):
    table = "sandboxes"

    request_id: str | None
    spec: SandboxSpec  # As it was asked for. The next fields complete it from its profile.
    profile: str = "default"
    profile_version: int = 0
    recipe: str = ""
    provider: str = "native"
    image: str = "host"
    idle_timeout: float | None = None
    services: tuple[Service, ...] = ()
    role: Role = "user"
    limits: Limits
    changed_at: float
    status: Status = "creating"
    kept: Kept | None = None
    rootfs: RootFileSystem | None = None
    carry_from: RootFileSystem | None = None  # Set while its work is still to be brought onto `rootfs`.
    copy_of: str | None = None  # A snapshot on another node, whose `rootfs` it has until it is first started.
    failure: str | None = None
    failure_log: str = ""
    used_at: float = 0  # When someone last asked something of it.
    active_at: float = 0  # That, or when it was last seen at work.
    ttl: float = 0
    ttl_is_default: bool = False
    on_timeout: OnTimeout = "stop"
    expires_at: float | None = None
    holder: tuple[int, str] | None = None  # See control/lifecycle/holders.py.
    shared_with: tuple[str, ...] = ()
    bounded: tuple[str, ...] = ()  # Its allow rules and preset that hold only within the workspace's policy.
    ports: tuple[tuple[int, int], ...] = ()  # Its own, and the host's.
    previews: tuple[Preview, ...] = ()
    has_restarts: bool = False
    contexts: tuple[ContextRecord, ...] = ()
    may_go_private: bool = False  # Its node was named, or it is a session's.
    outfit: Outfit | None = None
    session: str | None = None
    branch: str | None = None
    running_seconds: float = 0  # Up to `changed_at`.
    accesses: tuple[AccessRecord, ...] = ()
    history: tuple[tuple[float, str, str], ...] = ()  # When, what, and its details.
    e2b: E2bRecord | None = None
    isolation: Isolation = WEAKEST  # As of its last start, and so is `can_save`.
    can_save: bool = False
    saved_memory: int | None = None  # The bytes of a hibernated one's processes.
    is_restoring: bool = False  # See control/lifecycle/saved_processes.py.
    memory_from: str | None = None  # The layer with the processes of its first start.
    restores: int = 0  # How many of its latest starts went on with earlier processes.
    processes_lost: str | None = None
    pod_place: str | None = None  # The cluster and namespace of its last pod.

    @property
    def life(self) -> int:
        """It stays the same for as long as its processes do."""
        return self.generation - self.restores

    @property
    def processes_kept(self) -> bool:
        if self.status == "running":
            return self.restores > 0
        return self.status == "paused" and (self.kept == "memory" or self.saved_memory is not None)


class Setup(msgspec.Struct, frozen=True):
    """The profile or `agent NAME` whose recipe made a snapshot, with digests of it and of its image."""

    profile: str
    definition: str
    base: str


class Stored(msgspec.Struct, frozen=True):
    """A snapshot's tar stream in the storage. Each piece is named by its SHA-256."""

    folder: str
    pieces: tuple[str, ...]
    many_ids: bool

    def keys(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.pieces]


class E2bSnapshot(msgspec.Struct, frozen=True):
    """What a sandbox that E2B's API makes from a snapshot takes over, besides files."""

    name: str | None
    sandbox: str
    profile: str
    size: str | Size | None
    env: dict[str, str]


class MemoryImage(msgspec.Struct, frozen=True):
    """Saved processes in a layer that never leaves its node, and what their sandbox's record knew of them."""

    layer: str
    size: int
    limits: Limits
    contexts: tuple[ContextRecord, ...]
    services: tuple[Service, ...]
    has_restarts: bool


class SnapshotRecord(Record, kw_only=True):
    """`unsynced_in` is the boot in which its layer may still be only in memory."""

    table = "snapshots"

    sandbox: str | None
    image: str
    rootfs: RootFileSystem
    size: int
    request_id: str | None = None
    unsynced_in: str | None = None
    setup: Setup | None = None
    session: str | None = None  # The one whose checkpoint it is.
    from_runner: bool = False
    stored: Stored | None = None
    copies: dict[str, RootFileSystem] = {}  # On other nodes.
    e2b: E2bSnapshot | None = None
    provider: str | None = None  # That of its sandbox.
    memory: MemoryImage | None = None
    processes_lost: str | None = None  # Why it no longer has `memory`.

    def files_on(self, node: str) -> RootFileSystem | None:
        """Its own node has a copy only if it has lost the original."""
        return self.copies.get(node, self.rootfs if node == self.node else None)


class UsageRecord(Record, kw_only=True):
    """What is kept of a sandbox that is gone."""

    table = "usage"

    size: str
    cpus: float
    memory: int
    running_seconds: float
