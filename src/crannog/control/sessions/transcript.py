"""One session's events. Each step of a turn is one write, so a crash leaves no step half taken."""

import asyncio
import functools
import json
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from crannog.model.errors import CrannogError, NotFoundError, TooLargeError
from crannog.model.sessions import EventType, Message, Outcome, SessionEvent, Turn
from crannog.store.agents import SessionRecord
from crannog.store.session_events import EventTable

MAX_QUEUED = 1000
MAX_TURN_BYTES = 32 << 20
MAX_SESSION_BYTES = 1 << 30

_REMEMBERED_IDS = 2 * MAX_QUEUED
_MAX_DATA = 64 << 10
_MAX_PIECE = 1 << 18
_BATCH = 100


class Place(NamedTuple):
    """How far the output of one process, in one start of one sandbox, has been stored."""

    sandbox: str
    generation: int  # The sandbox's `life`.
    process: str
    offset: int = 0


class Transcript:
    def __init__(
        self,
        table: EventTable,
        record: SessionRecord,
        clock: Callable[[], float],
        has_room: Callable[[], bool],
    ) -> None:
        self._table = table
        self._record = record
        self._clock = clock
        self._has_room = has_room
        self._news = asyncio.Event()
        self._last_id = table.last_id(record.id)
        self._allowance = MAX_TURN_BYTES
        self._refusal: CrannogError | None = None
        sent, started, ended = (
            table.turns_with(record.id, kind, record.settled) for kind in ("message", "started", "ended")
        )
        self.last_turn = max(sent, default=record.settled)
        self.current = max(set(started) - set(ended), default=None)
        self.queue = sorted(set(sent) - set(started) - set(ended))
        self._settle()
        self.place = Place(*json.loads(mark)) if (mark := table.last_mark(record.id)) else None

    @property
    def unfinished(self) -> list[int]:
        return [self.current, *self.queue] if self.current else list(self.queue)

    @property
    def is_full(self) -> bool:
        """No more of this turn's output is stored."""
        return self._allowance <= 0

    def sent_as(self, message_id: str | None) -> int | None:
        return self._sent.get(message_id) if message_id else None

    @functools.cached_property
    def _sent(self) -> dict[str, int]:
        return self._table.sent(self._record.id, self.last_turn - _REMEMBERED_IDS)

    def enqueue(self, message: Message, sender: str) -> int:
        if len(self.queue) >= MAX_QUEUED:
            raise TooLargeError(f"The session has {MAX_QUEUED:,} messages waiting.", "Cancel some, or wait.")
        if self._record.stored_bytes > MAX_SESSION_BYTES:
            raise TooLargeError(
                f"The session's events have passed {MAX_SESSION_BYTES >> 30} GiB.", "Start another."
            )
        self._add("message", self.last_turn + 1, message.text, {"from": sender}, message.id or "")
        self.last_turn += 1
        self.queue.append(self.last_turn)
        self._sent[message.id or ""] = self.last_turn
        if len(self._sent) > _REMEMBERED_IDS:
            del self._sent[next(iter(self._sent))]
        return self.last_turn

    def start(self, turn: int, place: Place, preface: str) -> None:
        """From here on it is never started again, not even after a power cut."""
        self._add("started", turn, "", {"preface": preface} if preface else {}, place)
        self.queue.remove(turn)
        self.current, self._allowance = turn, MAX_TURN_BYTES
        self._table.make_durable()

    def prompt_of(self, turn: int) -> str:
        message, started = (self._table.one(self._record.id, kind, turn) for kind in ("message", "started"))
        assert message and started
        return str(started.data.get("preface", "")) + message.text

    def ending_of(self, turn: int) -> str:
        return str(self._event_of(turn, "ended").data["status"])

    def add_output(
        self, kind: EventType, turn: int | None, text: str, data: dict[str, Any], place: Place
    ) -> None:
        if not self._has_room():
            self._allowance = 0
        if data and len(json.dumps(data)) > _MAX_DATA:
            short = {
                key[:64]: value for key, value in data.items() if isinstance(value, str) and len(value) < 512
            }
            data = dict(list(short.items())[:32]) | {"truncated": True}
        for start in range(0, len(text) or 1, _MAX_PIECE):
            if not self.is_full:
                self._allowance -= self._add(kind, turn, text[start : start + _MAX_PIECE], data, place)

    def end(self, turn: int, status: Outcome, place: Place | None = None, **details: Any) -> None:
        """The first word on a turn's end stands."""
        if turn != self.current and turn not in self.queue:
            return
        details["truncated"] = turn == self.current and self.is_full
        data = {name: value for name, value in details.items() if value is not None and value is not False}
        self._add("ended", turn, "", {"status": status, **data}, place or "")
        if turn == self.current:
            self.current = None
        else:
            self.queue.remove(turn)
        self._settle()

    def note(self, text: str, kind: EventType = "notice", **data: Any) -> None:
        self._add(kind, next(iter(self.unfinished), None), text, data, "")

    def turn_away(self, refusal: CrannogError) -> None:
        """Whoever waits for more gets this error."""
        self._refusal = refusal
        self._news.set()

    async def until_ended(self, turn: int) -> None:
        while turn == self.current or turn in self.queue:
            await self._wait()

    async def events(self, after: int, turn: int | None, follow: bool) -> AsyncIterator[list[SessionEvent]]:
        """In batches, of which the first comes at once. It ends with the turn, or else with the session."""
        last = None
        if turn is not None:
            after = max(after, self._event_of(turn, "message").id - 1)
            last = self._table.one(self._record.id, "ended", turn)
        while True:
            batch = self._table.after(self._record.id, after, _BATCH) if after < self._last_id else []
            after = batch[-1].id if batch else after
            wanted = [event for event in batch if turn in (None, event.turn)]
            last = next((event for event in wanted if turn and event.type == "ended"), last)
            yield wanted
            if last and after >= last.id:
                return
            if after < self._last_id:
                await asyncio.sleep(0)
            elif follow and not (self._record.ended and not self.unfinished):
                await self._wait()
            else:
                return

    async def turn(self, number: int) -> Turn:
        turn = Turn(self._record.id, number, "")
        said: dict[str, list[str]] = {"message": [], "text": [], "stderr": []}
        async for batch in self.events(0, number, follow=False):
            for event in batch:
                if event.type in said:
                    said[event.type].append(event.text)
                elif event.type == "started":
                    turn.status = "running"
                elif event.type == "ended":
                    for name in event.data.keys() & Turn.__struct_fields__:
                        setattr(turn, name, event.data[name])
        turn.message, turn.text, turn.stderr = map("".join, said.values())
        return turn

    def _settle(self) -> None:
        self._record.settled = min(self.unfinished, default=self.last_turn + 1) - 1

    async def _wait(self) -> None:
        if self._refusal:
            raise self._refusal
        await self._news.wait()

    def _event_of(self, turn: int, kind: EventType) -> SessionEvent:
        if event := self._table.one(self._record.id, kind, turn):
            return event
        raise NotFoundError(f"The session {self._record.name} has no turn {turn}.")

    def _add(
        self, kind: EventType, turn: int | None, text: str, data: dict[str, Any], mark: Place | str
    ) -> int:
        record, now = self._record, self._clock()
        event = SessionEvent(self._last_id + 1, datetime.fromtimestamp(now, UTC), kind, turn, text, data)
        size = self._table.add(
            record.workspace, record.id, event, mark if isinstance(mark, str) else json.dumps(mark)
        )
        self._last_id += 1
        if isinstance(mark, Place):
            self.place = mark
        record.stored_bytes += size
        if turn:
            record.active_at = now
        self._news.set()
        self._news.clear()
        return size
