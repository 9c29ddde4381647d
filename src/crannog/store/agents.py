"""What is stored of agents and their sessions."""

import msgspec

from crannog.model.agents import AgentSpec, Outfit, Package
from crannog.model.sandbox import SandboxSpec
from crannog.store.definitions import SecretRecord
from crannog.store.records import Preview, Record


class AgentRecord(Record, kw_only=True):
    """An added agent has a `spec`. A managed one has as many revisions as its `generation` says."""

    table = "agents"

    spec: AgentSpec | None = None
    active: int | None = None


class RevisionRecord(Record, kw_only=True):
    """Its `name` is `AGENT@NUMBER`. It never changes."""

    table = "revisions"

    package: Package
    program: AgentSpec


class Checkpoint(msgspec.Struct, frozen=True):
    """`stopped` is the sandbox's id and generation, if it was taken after that start had ended."""

    snapshot: str
    at: float
    turns: int
    conversation: str | None
    stopped: tuple[str, int] | None


class LeftBehind(msgspec.Struct, frozen=True):
    """By a session's last sandbox, for its next."""

    secrets: tuple[SecretRecord, ...]
    ports: tuple[tuple[int, int], ...] = ()
    previews: tuple[Preview, ...] = ()


class SessionRecord(Record, kw_only=True):
    """Its sandbox is the one that has its id as a name. Its queue and its turns are in its events."""

    table = "sessions"

    request_id: str | None
    spec: SandboxSpec
    outfit: Outfit
    bounded: tuple[str, ...]
    is_task: bool
    keeps_sandbox: bool
    active_at: float
    provider: str | None = None  # Once it is locked.
    bound_to: str | None = None  # That provider's node.
    conversation: str | None = None  # The agent's own id of it.
    process: str | None = None  # The agent's latest, which may still run.
    checkpoint: Checkpoint | None = None
    failure: str | None = None  # Of the latest checkpoint.
    settled: int = 0  # Every turn up to this one has ended. The store may be behind.
    stored_bytes: int = 0
    ended: bool = False
    left_behind: LeftBehind | None = None
