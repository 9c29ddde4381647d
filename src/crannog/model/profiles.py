"""Named definitions of sandboxes, and their pools."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.network import NetworkPolicy
from crannog.model.ports import PortNumber
from crannog.model.providers import Isolation
from crannog.model.sandbox import Holder, OnTimeout, PathText, Seconds, SecretNames, Word
from crannog.model.sizes import Size

MAX_POOL = 1000
MAX_STEPS = 500
UPLOADED = "sha256:"  # How the name of an uploaded archive starts.

Count = Annotated[int, Meta(ge=0, le=MAX_POOL)]


class Service(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A command that stays running. It is ready when `port` listens and the command `ready` succeeds.

    One that is `early` needs none of a sandbox's own variables, so a pool may start it before there are any.
    """

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,49}\Z")]
    command: str | list[str]
    port: PortNumber | None = None
    ready: str | list[str] | None = None
    timeout: Seconds = 60
    user: Word | None = None
    cwd: PathText | None = None
    env: dict[str, str] = {}
    early: bool = False


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A step of a setup. One with neither `run` nor `copy` sets `user`, `cwd` and `env` for those after it.

    `copy` names an uploaded tar archive, whose `path` goes `to` a place, owned by `user`. The SDK and the CLI
    also take a local file or directory, and upload it.
    """

    run: str | list[str] | None = None
    copy: PathText | None = None
    path: PathText = "."
    to: PathText = "."
    mode: Annotated[str, Meta(pattern=r"^[0-7]{3,4}\Z")] | None = None
    user: Word | None = None
    cwd: PathText | None = None
    env: dict[str, str] = {}


class UploadInfo(msgspec.Struct, frozen=True):
    """`name` is for a step's `copy`."""

    name: str
    size: int


class PoolConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How many ready sandboxes to keep: `floor` when quiet, and up to `ceiling` under demand.

    `ceiling` defaults to the floor. Members older than `max_age` seconds are replaced; 0 is never.
    """

    floor: Count = 0
    ceiling: Count | None = None
    on_empty: Literal["create", "fail"] = "create"
    max_age: Seconds = 3600
    shrink_after: Seconds = 60

    @property
    def most(self) -> int:
        return self.floor if self.ceiling is None else self.ceiling


class Lease(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Pools, by profile, that last as long as their holder."""

    pools: Annotated[dict[Word, PoolConfig], Meta(max_length=100)]
    holder: Holder


class ProfileSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a sandbox is created with goes before what is here; lists and variables add up."""

    description: Word | None = None
    image: PathText = "host"
    provider: Word | None = None
    least_isolation: Isolation | None = None
    size: str | Size | None = None
    env: dict[str, str] = {}
    environment: Word | None = None
    secrets: SecretNames = ()
    network: NetworkPolicy = NetworkPolicy()
    repository: PathText | None = None
    branch: Word | None = None
    setup: Annotated[tuple[str | list[str] | Step, ...], Meta(max_length=MAX_STEPS)] = ()
    setup_timeout: Seconds = 1800
    user: Word | None = None
    workdir: PathText | None = None
    services: Annotated[tuple[Service, ...], Meta(max_length=16)] = ()
    # If given, a pool's members have the interpreter running, with these modules imported.
    preload: Annotated[tuple[Word, ...], Meta(max_length=100)] | None = None
    idle_timeout: Seconds | None = None
    ttl: Seconds | None = None
    on_timeout: OnTimeout | None = None
    pool: PoolConfig = PoolConfig()

    @property
    def steps(self) -> list[Step]:
        return [each if isinstance(each, Step) else Step(each) for each in self.setup]

    @property
    def uploads(self) -> set[str]:
        return {step.copy for step in self.steps if step.copy}


class ProfileInfo(msgspec.Struct, frozen=True):
    """A built-in profile that was never edited has version 0."""

    name: str
    version: int
    built_in: bool
    is_default: bool
    spec: ProfileSpec
    updated_at: datetime | None


class PoolInfo(msgspec.Struct, frozen=True):
    """Counts run from the daemon's start. Times are of the latest 1,000 creates, in seconds."""

    profile: str
    floor: int
    ceiling: int
    target: int
    ready: int
    starting: int
    hits: int
    misses: int
    hit_rate: float | None
    latency_p50: float | None
    latency_p95: float | None
    failure: str | None
