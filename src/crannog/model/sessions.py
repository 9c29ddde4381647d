"""Conversations with agents: sessions, their turns and their events."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from crannog.model.sandbox import SandboxSpec, Word

MAX_MESSAGE = 1_000_000

Number = Annotated[int, Meta(ge=0, lt=1 << 31)]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_MESSAGE)]

SessionStatus = Literal["new", "working", "waiting", "idle", "asleep", "ended"]
Outcome = Literal["completed", "failed", "cancelled", "interrupted"]
EventType = Literal[
    # The course of a turn.
    "message",
    "started",
    "ended",
    # What the agent says and does.
    "text",
    "stderr",
    "thought",
    "tool",
    "update",
    # What becomes of the session.
    "notice",
    "checkpoint",
    "checkpoint_failed",
    "closed",
]


class SessionSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A `task` ends after one turn. Its sandbox is then deleted, unless it is to `keep` that."""

    agent: Word
    name: Word | None = None
    sandbox: SandboxSpec = msgspec.field(default_factory=SandboxSpec)
    task: bool = False
    keep: bool = False


class Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Sending the same `id` again queues nothing new. The first message's `provider` is the session's."""

    text: Text
    id: Word | None = None
    provider: Word | None = None


class TaskSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    agent: Word
    text: Text
    name: Word | None = None
    sandbox: SandboxSpec = msgspec.field(default_factory=SandboxSpec)
    keep: bool = False


class SessionEvent(msgspec.Struct, frozen=True):
    """Ids count from 1 in each session. What an agent says between turns has no `turn`."""

    id: int
    at: datetime
    type: EventType
    turn: int | None = None
    text: str = ""
    data: dict[str, Any] = {}


class Turn(msgspec.Struct):
    """A `message` and what came of it. `text` is the reply; `stderr` and `exit_code` are the shell's."""

    session: str
    number: int
    message: str
    status: Literal["queued", "running"] | Outcome = "queued"
    text: str = ""
    stderr: str = ""
    exit_code: int | None = None
    stop_reason: str | None = None
    error: str | None = None
    hint: str = ""
    truncated: bool = False

    @property
    def success(self) -> bool:
        return self.status == "completed" and not self.exit_code and self.stop_reason in (None, "end_turn")


class SessionInfo(msgspec.Struct, frozen=True):
    """`provider` is None until it is locked. `failure` is why the latest checkpoint failed."""

    id: str
    name: str
    agent: str
    revision: int | None
    task: bool
    status: SessionStatus
    provider: str | None
    profile: str | None
    sandbox: str | None
    turns: int
    queued: int
    checkpoint: str | None
    checkpoint_at: datetime | None
    failure: str | None
    owner: str
    created_at: datetime
    last_active_at: datetime
