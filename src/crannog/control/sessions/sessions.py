"""What a user can ask of sessions."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.names import check_name, new_id, stamp
from crannog.control.principal import Need, Principal
from crannog.control.resources.admission import Admission
from crannog.control.resources.quotas import Quotas
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.sandboxes import describe
from crannog.control.sessions.conversation import Conversation
from crannog.control.sessions.housing import Housing
from crannog.control.sessions.roster import Roster
from crannog.control.sessions.shell_state import command_for
from crannog.control.sessions.transcript import Transcript
from crannog.control.sessions.upkeep import Upkeep
from crannog.control.snapshots.snapshots import Snapshots
from crannog.model.agents import SHELL_AGENT
from crannog.model.commands import CommandSpec, check_command
from crannog.model.errors import (
    ConflictError,
    InvalidRequestError,
    QuotaError,
    SandboxNotRunningError,
    SessionNotFoundError,
    UnsupportedError,
)
from crannog.model.sandbox import SandboxInfo
from crannog.model.sessions import Message, SessionInfo, SessionSpec, SessionStatus
from crannog.store.agents import SessionRecord
from crannog.store.database import Store

MAX_OPEN = 10_000  # In a workspace.

_NOT_FOR_SESSIONS = ("name", "key", "ttl", "on_timeout", "agent")


class Sessions:
    def __init__(
        self,
        roster: Roster,
        upkeep: Upkeep,
        store: Store,
        lifecycle: Lifecycle,
        blueprints: Blueprints,
        snapshots: Snapshots,
        housing: Housing,
        admission: Admission,
        quotas: Quotas,
        clock: Callable[[], float],
    ) -> None:
        self._roster = roster
        self._upkeep = upkeep
        self._store = store
        self._lifecycle = lifecycle
        self._blueprints = blueprints
        self._snapshots = snapshots
        self._housing = housing
        self._admission = admission
        self._quotas = quotas
        self._clock = clock

    def start(
        self, principal: Principal, spec: SessionSpec, request_id: str | None, first: Message | None = None
    ) -> SessionRecord:
        """All is checked now, though its sandbox comes with its first message."""
        if record := self._roster.requested(principal.workspace, principal.member, request_id):
            return record
        self._check_room(principal, spec.name)
        if given := [field for field in _NOT_FOR_SESSIONS if getattr(spec.sandbox, field)]:
            raise InvalidRequestError(f"A session's sandbox cannot be given a {given[0]}.")
        session_id = new_id("ses")
        labels = {"conversation": spec.name or session_id} | spec.sandbox.used_by
        wanted = msgspec.structs.replace(spec.sandbox, agent=spec.agent, ttl=0, used_by=labels)
        sandbox = self._blueprints.checked(principal, wanted, is_session=True)
        assert sandbox.outfit
        if sandbox.outfit.program != SHELL_AGENT and not sandbox.outfit.spec.acp:
            raise UnsupportedError(
                f"The agent {spec.agent} has no `acp` command, so it cannot hold a session.",
                f"`crannog run {spec.agent}` starts it in a terminal.",
            )
        # A name could come to mean another snapshot, or another default profile.
        snapshot = wanted.snapshot and self._snapshots.find(principal, wanted.snapshot).id
        record = SessionRecord(
            **stamp(principal, spec.name or session_id, self._clock(), session_id),
            request_id=request_id,
            spec=msgspec.structs.replace(sandbox.spec, profile=sandbox.profile, snapshot=snapshot),
            outfit=sandbox.outfit,
            bounded=sandbox.bounded,
            is_task=spec.task,
            keeps_sandbox=spec.keep,
            active_at=self._clock(),
        )
        if first:
            _check_message(record, first)
        self._roster.add(record)
        return record

    def find(self, principal: Principal, reference: str, need: Need = "open") -> SessionRecord:
        if not (record := self._roster.named(principal.workspace, reference)):
            raise SessionNotFoundError(
                f"There is no session {reference!r}.", "`crannog session ls` lists them."
            )
        principal.insist(need, record)
        return record

    def select(self, principal: Principal) -> list[SessionInfo]:
        return [self.describe(record) for record in self._roster if principal.may("read", record)]

    def using(self, workspace: str, field: str, name: str) -> list[str]:
        return [
            f"the session {each.name}" for each in self._open(workspace) if getattr(each.spec, field) == name
        ]

    def transcript(self, principal: Principal, reference: str) -> Transcript:
        return self._roster.conversation(self.find(principal, reference)).transcript

    async def send(self, principal: Principal, reference: str, message: Message) -> int:
        """Returns the number of its turn, once the message is on disk."""
        record = self.find(principal, reference)
        if earlier := self._roster.conversation(record).transcript.sent_as(message.id):
            return earlier
        conversation = self._open_conversation(record)
        if record.is_task and conversation.transcript.last_turn:
            raise ConflictError(f"{record.name} is a task, and has had its one message.")
        _check_message(record, message)
        self._admission.require_disk()
        self._quotas.admit_message(record.workspace, len(message.text))
        self._housing.bind(record, message.provider)
        turn = conversation.transcript.enqueue(message, principal.member)
        self._upkeep.set_to_work(conversation)
        if conversation.transcript.current:  # Its sandbox may have been paused in the middle of that turn.
            conversation.thaw()
        await asyncio.sleep(0)  # If the turn starts at once, one wait for the disk serves both.
        if turn in conversation.transcript.queue:
            self._store.sync()
        return turn

    async def sandbox(self, principal: Principal, reference: str) -> SandboxInfo:
        conversation = self._open_conversation(self.find(principal, reference))
        self._housing.bind(conversation.record, None)
        return describe(await asyncio.shield(self._lifecycle.in_background(conversation.sandbox())))

    async def checkpoint(self, principal: Principal, reference: str) -> None:
        conversation = self._open_conversation(self.find(principal, reference))
        await asyncio.shield(self._lifecycle.in_background(conversation.checkpoint()))

    async def cancel(self, principal: Principal, reference: str, turn: int | None) -> None:
        conversation = self._roster.conversation(self.find(principal, reference, "manage"))
        await asyncio.shield(self._lifecycle.in_background(conversation.cancel(turn)))

    async def end(self, principal: Principal, reference: str, keep: bool) -> None:
        await self._upkeep.end(self.find(principal, reference, "manage"), "keep" if keep else "checkpoint")

    async def delete(self, principal: Principal, reference: str) -> None:
        record = self.find(principal, reference, "manage")
        await self._upkeep.end(record, "discard")
        self._housing.drop_checkpoints(record)
        await self._roster.remove(record)

    def describe(self, record: SessionRecord) -> SessionInfo:
        entry = self._housing.sandbox_of(record, even_if_let_go=True)
        conversation, checkpoint = self._roster.active.get(record.id), record.checkpoint
        transcript = conversation and conversation.transcript
        status: SessionStatus = "asleep" if record.provider else "new"
        if record.ended or (transcript and transcript.unfinished):
            status = "ended" if record.ended else "waiting" if self._housing.outage_of(record) else "working"
        elif entry and entry.record.kept != "disk":
            status = "idle"
        return SessionInfo(
            id=record.id,
            name=record.name,
            agent=record.outfit.name,
            revision=record.outfit.revision,
            task=record.is_task,
            status=status,
            provider=record.provider,
            profile=record.spec.profile,
            sandbox=entry.id if entry else None,
            turns=transcript.last_turn if transcript else record.settled,
            queued=len(transcript.queue) if transcript else 0,
            checkpoint=checkpoint.snapshot if checkpoint else None,
            checkpoint_at=datetime.fromtimestamp(checkpoint.at, UTC) if checkpoint else None,
            failure=record.failure,
            owner=record.owner,
            created_at=datetime.fromtimestamp(record.created_at, UTC),
            last_active_at=datetime.fromtimestamp(record.active_at, UTC),
        )

    def _open(self, workspace: str) -> list[SessionRecord]:
        return [each for each in self._roster if each.workspace == workspace and not each.ended]

    def _check_room(self, principal: Principal, name: str | None) -> None:
        if name:
            check_name(name)
        if self._roster.named(principal.workspace, name):
            raise ConflictError(
                f"There is a session named {name} already.", f"`crannog session rm {name}` removes it."
            )
        if len(self._open(principal.workspace)) >= MAX_OPEN:
            raise QuotaError(f"A workspace can have {MAX_OPEN:,} open sessions.", "End some.")
        self._admission.require_disk()

    def _open_conversation(self, record: SessionRecord) -> Conversation:
        if self._upkeep.is_ending(record):
            raise ConflictError(
                f"The session {record.name} has ended.", "`crannog session start` begins another."
            )
        if self._lifecycle.closing:
            raise SandboxNotRunningError("The daemon is stopping.")
        return self._roster.conversation(record)


def _check_message(record: SessionRecord, message: Message) -> None:
    if not message.text.strip():
        raise InvalidRequestError("The message is empty.")
    if record.outfit.program == SHELL_AGENT:
        check_command(CommandSpec(command_for(message.text)))
    elif message.text != message.text.encode(errors="replace").decode():
        raise InvalidRequestError("The message is not valid text.")
