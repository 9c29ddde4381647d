"""What happens to sessions unasked: after a restart, as time passes, and at their end."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Literal

import msgspec

from crannog.control.lifecycle import deadlines
from crannog.control.lifecycle.keeper import Keeper
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import FROZEN, HIBERNATED, state_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.sessions.conversation import Conversation
from crannog.control.sessions.housing import Housing, is_saved
from crannog.control.sessions.roster import Roster
from crannog.model.agents import AgentSpec, Outfit
from crannog.model.errors import CrannogError, SandboxNotRunningError
from crannog.model.sandbox import SandboxSpec
from crannog.model.settings import Settings
from crannog.store.agents import SessionRecord
from crannog.store.database import Store

# What becomes of an ending session's files: a last checkpoint, a stopped sandbox, or nothing.
# After a mishap they are spared: the sandbox stays, and so does the checkpoint that it has.
Fate = Literal["checkpoint", "keep", "spare", "discard"]

_CHECKPOINTS_AT_ONCE = 2  # On each node, so that one that hangs holds up only its own.

logger = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        roster: Roster,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        keeper: Keeper,
        housing: Housing,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._roster = roster
        self._store = store
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._keeper = keeper
        self._housing = housing
        self._settings = settings
        self._clock = clock
        self._resting: dict[str, asyncio.Task[None]] = {}
        self._resting_on: Counter[str] = Counter()
        self._endings: dict[str, asyncio.Task[None]] = {}
        self._watchers: set[asyncio.Task[None]] = set()
        registry.awaits_checkpoint = self.holds_unsaved_work

    def note_destroyed(self, entry: Entry) -> None:
        if record := self._roster.get(entry.record.session):
            self._housing.inherit_rules(record, entry)

    def recover(self) -> None:
        for record in self._roster:
            entry = self._housing.sandbox_of(record)
            if record.ended and entry:  # Its ending was cut short, and what was to become of it is unknown.
                self._lifecycle.in_background(self._housing.let_go(record))
            elif not record.ended and (
                record.is_task
                or (entry and state_of(entry.record) != HIBERNATED)
                or self._roster.has_unfinished_turns(record)
            ):
                self.set_to_work(conversation := self._roster.conversation(record))
                if entry and entry.is_saved and conversation.transcript.current:
                    conversation.thaw()

    def set_to_work(self, conversation: Conversation) -> None:
        conversation.work()
        if conversation.record.is_task and conversation.transcript.last_turn:
            self._watchers.add(watcher := asyncio.create_task(self._end_task(conversation)))
            watcher.add_done_callback(self._watchers.discard)

    def tick(self) -> None:
        """The keeper pauses an idle sandbox. This stops it, and checkpoints whatever has stopped."""
        for entry in self._registry.active():
            if entry.is_over or not (record := self._roster.get(entry.record.session)) or record.ended:
                continue
            active = self._roster.active.get(record.id)
            if entry.record.status == "running" and active and active.transcript.unfinished:
                self._keeper.note_work(entry)
                active.watch_provider()
            elif (
                (
                    self._has_idled(entry)
                    or (state_of(entry.record) == HIBERNATED and not is_saved(record, entry))
                )
                and record.id not in self._resting
                and self._resting_on[entry.record.node] < _CHECKPOINTS_AT_ONCE
                and not entry.lock.locked()
                and self._is_online(entry)
                and not (
                    active
                    and state_of(entry.record) == HIBERNATED
                    and time.monotonic() < active.retry_checkpoint_at
                )
            ):
                self._resting_on[entry.record.node] += 1
                self._resting[record.id] = self._lifecycle.in_background(self._rest(record, entry))

    async def settle(self) -> None:
        await asyncio.gather(*self._resting.values(), *self._endings.values(), return_exceptions=True)

    def holds_unsaved_work(self, entry: Entry) -> bool:
        record = self._roster.get(entry.record.session)
        return bool(record and not entry.is_over and not is_saved(record, entry))

    def dismiss(self, owner: Principal) -> None:
        """No message of a member who has gone wakes a sandbox."""
        for each in self._roster.active.values():
            if (each.record.workspace, each.record.owner) == (owner.workspace, owner.member):
                for turn in list(each.transcript.queue):
                    each.transcript.end(turn, "cancelled")

    async def end(self, record: SessionRecord, fate: Fate) -> None:
        """It goes on if the caller leaves."""
        if not record.ended and record.id not in self._endings:
            self._endings[record.id] = self._lifecycle.in_background(self._end(record, fate))
            self._endings[record.id].add_done_callback(lambda _: self._endings.pop(record.id))
        if ending := self._endings.get(record.id):
            await asyncio.shield(ending)

    def is_ending(self, record: SessionRecord) -> bool:
        return record.ended or record.id in self._endings

    async def close(self) -> None:
        """Agents go on working, for the next daemon to find."""
        for watcher in self._watchers:
            watcher.cancel()
        for session_id in self._resting:
            if conversation := self._roster.active.get(session_id):
                conversation.give_way()
        await self.settle()
        await asyncio.gather(*(each.stop() for each in self._roster.active.values()))

    async def interrupt_all(self, *, forget: bool) -> None:
        """Their sandboxes are about to stop. A client that came back to wait would start the daemon again."""
        for conversation in self._roster.active.values():
            transcript = conversation.transcript
            entry = self._housing.sandbox_of(conversation.record)
            with contextlib.suppress(CrannogError):
                if transcript.current and (forget or not (entry and entry.record.can_save)):
                    transcript.end(transcript.current, "interrupted", error="The daemon was stopped.")
            transcript.turn_away(
                SandboxNotRunningError(
                    "The daemon is stopping.", "Queued messages go out after its next start."
                )
            )
        for record in self._roster if forget else ():
            await self._roster.remove(record)

    def _is_online(self, entry: Entry) -> bool:
        return self._fleet.of(entry.record).online.is_set()

    def _has_idled(self, entry: Entry) -> bool:
        """One that a user has paused keeps its processes for as long as an idle one would."""
        timeout = deadlines.idle_timeout(entry.record, self._settings)
        return state_of(entry.record) == FROZEN and 0 < timeout <= self._clock() - entry.record.active_at

    async def _rest(self, record: SessionRecord, entry: Entry) -> None:
        try:
            await self._lifecycle.apply(entry, lambda: "hibernate" if self._has_idled(entry) else None)
            if not self.is_ending(record) and not self._lifecycle.closing:
                with contextlib.suppress(CrannogError):  # It has been reported.
                    await self._roster.conversation(record).checkpoint(yielding=True)
        except (CrannogError, OSError) as error:
            logger.error("%s: %s", record.id, error)
        finally:
            del self._resting[record.id]
            self._resting_on[entry.record.node] -= 1

    async def _end_task(self, conversation: Conversation) -> None:
        with contextlib.suppress(CrannogError):
            await conversation.transcript.until_ended(1)
            record, ending = conversation.record, conversation.transcript.ending_of(1)
            # As with a command that is cut off, its files may still be wanted.
            unasked: Fate = "spare" if ending == "interrupted" else "discard"
            await self.end(record, "keep" if record.keeps_sandbox else unasked)

    async def _end(self, record: SessionRecord, fate: Fate) -> None:
        conversation = self._roster.conversation(record)
        await conversation.cancel()
        await conversation.stop()
        entry = self._housing.sandbox_of(record)
        if entry and entry.record.status == "creating":
            await self._housing.clear(record)
        if fate == "checkpoint":
            try:
                await conversation.checkpoint(stopping=True)
            except CrannogError:
                fate = "spare"
        conversation.give_way()
        async with conversation.housekeeping:
            conversation.transcript.note("", "closed")
            record.ended, outfit = True, record.outfit
            # It may stay for long, so it sheds what only a sandbox needs.
            record.outfit = Outfit(outfit.name, outfit.program, AgentSpec(), outfit.revision)
            record.spec = msgspec.structs.replace(SandboxSpec(), profile=record.spec.profile)
            # A node that is away may never bring the sandbox back.
            is_at_hand = (entry := self._housing.sandbox_of(record)) and self._is_online(entry)
            if fate == "discard" or (fate == "keep" and is_at_hand):
                self._housing.drop_checkpoints(record)
            self._store.save(record)
            await (self._housing.let_go if fate in ("keep", "spare") else self._housing.clear)(record)
            self._roster.active.pop(record.id, None)
