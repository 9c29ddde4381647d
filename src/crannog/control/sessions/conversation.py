"""One open session at work: delivers its messages in order, and puts it to sleep."""

import asyncio
import contextlib
import logging
import time

from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import FROZEN, HIBERNATED, state_of
from crannog.control.sandboxes.registry import Entry
from crannog.control.sessions.drivers import Drivers
from crannog.control.sessions.housing import Housing, is_saved
from crannog.control.sessions.transcript import Transcript
from crannog.model.errors import (
    CapacityError,
    CommandInterruptedError,
    CrannogError,
    DiskFullError,
    ProviderOfflineError,
    SandboxNotFoundError,
    SandboxNotRunningError,
)
from crannog.store.agents import SessionRecord
from crannog.store.database import Store

CANCEL_SECONDS = 10
RETRY_SECONDS = 2
CHECKPOINT_RETRY_SECONDS = 300

_ATTEMPTS = 3
_LOST = "The daemon or the sandbox stopped during this turn."

logger = logging.getLogger(__name__)


class Conversation:
    def __init__(
        self,
        record: SessionRecord,
        transcript: Transcript,
        store: Store,
        lifecycle: Lifecycle,
        housing: Housing,
        drivers: Drivers,
    ) -> None:
        self.record = record
        self.transcript = transcript
        self.retry_checkpoint_at = 0.0
        self._is_cut_off = False
        self._store = store
        self._lifecycle = lifecycle
        self._housing = housing
        self._drivers = drivers
        self._driver = drivers.rejoin(record, transcript, housing.sandbox_of(record))
        if self._driver and transcript.current:  # Before its reader can come upon the turn's end.
            self._driver.take(transcript.current)
        self._worker: asyncio.Task[None] | None = None
        self.housekeeping = asyncio.Lock()  # Held while its sandbox is made or checkpointed.
        self._yielding: Entry | None = None  # Its checkpoint gives way to a message.

    def work(self) -> None:
        if not self._worker or self._worker.done():
            self._worker = self._lifecycle.in_background(self._work())

    def watch_provider(self) -> None:
        """Says so once, if its provider goes offline in the middle of a turn."""
        outage = self._housing.outage_of(self.record)
        if outage and not self._is_cut_off and self.transcript.current:
            self.transcript.note(
                f"{outage.message} The turn goes on there, and the rest comes when it is back."
            )
        self._is_cut_off = bool(outage)

    def thaw(self) -> None:
        async def thaw() -> None:
            entry = self._housing.sandbox_of(self.record)
            if entry and (state_of(entry.record) == FROZEN or entry.is_saved):
                with contextlib.suppress(CrannogError):
                    await self.sandbox()

        self._lifecycle.in_background(thaw())

    def give_way(self) -> None:
        """Cuts short a checkpoint that nobody asked for."""
        if entry := self._yielding:
            self._yielding = None
            entry.cut_reading_short()

    async def sandbox(self) -> Entry:
        """Running, whatever it takes."""
        self.give_way()
        # One that is there need not wait for a checkpoint to reach the disk.
        if (entry := self._housing.sandbox_of(self.record)) and not self._housing.is_lost(entry):
            try:
                return await self._ready()
            except SandboxNotRunningError:
                if entry.record.status != "failed":  # As it is once a wake has found its files gone.
                    raise
        async with self.housekeeping:
            return await self._ready()

    async def cancel(self, only: int | None = None) -> None:
        """Returns once those turns have ended."""
        transcript, turn = self.transcript, self.transcript.current
        for waiting in [each for each in transcript.queue if only in (None, each)]:
            transcript.end(waiting, "cancelled")
        self._store.sync()
        if not turn or only not in (None, turn):
            return
        for by_force in (False, True):
            with contextlib.suppress(TimeoutError, CrannogError):
                async with asyncio.timeout(CANCEL_SECONDS):
                    self.thaw()
                    if self._driver and transcript.current == turn:
                        await self._driver.cancel(by_force=by_force)
                    await transcript.until_ended(turn)
        if transcript.current == turn:  # Its guest does not answer.
            await self.stop()
            transcript.end(turn, "cancelled")
            self.work()

    async def stop(self) -> None:
        """The agent and the queue are left as they are."""
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])
        if self._driver:
            self._driver.close()

    async def checkpoint(self, *, stopping: bool = False, yielding: bool = False) -> None:
        """A failure is stored, and raised."""
        async with self.housekeeping:
            if not (entry := self._housing.sandbox_of(self.record)):
                return
            try:
                if stopping:
                    await self._lifecycle.hibernate(entry, memory=False)
                is_at_rest = state_of(entry.record) == HIBERNATED and not entry.lock.locked()
                if (is_at_rest and is_saved(self.record, entry)) or (yielding and not is_at_rest):
                    return
                self._yielding = entry if yielding else None
                made = await self._housing.checkpoint(self.record, entry)
            except CrannogError as error:
                if not entry.is_over and not self._lifecycle.closing and (self._yielding or not yielding):
                    self._report(error)
                raise
            finally:
                self._yielding = None
            self.transcript.note("", "checkpoint", snapshot=made.snapshot)

    async def _ready(self) -> Entry:
        if self.record.ended:
            raise SandboxNotRunningError(f"The session {self.record.name} has ended.")
        return await self._housing.ready(self.record, self.transcript)

    def _report(self, error: CrannogError) -> None:
        logger.error("The checkpoint of %s failed: %s", self.record.id, error)
        self.retry_checkpoint_at = time.monotonic() + CHECKPOINT_RETRY_SECONDS
        is_news, self.record.failure = not self.record.failure, str(error)
        if is_news:
            self._store.save(self.record)
            self.transcript.note(
                f"The checkpoint failed, so the sandbox is kept. {error}", "checkpoint_failed"
            )

    async def _work(self) -> None:
        transcript = self.transcript
        while transcript.unfinished and not self._lifecycle.closing:
            try:
                if turn := transcript.current or await self._begin(transcript.queue[0]):
                    await self._see_through(turn)
                self._store.save(self.record)
            except CrannogError as error:  # The store takes nothing, as on a full disk.
                logger.error("%s: %s", self.record.id, error)
                await asyncio.sleep(RETRY_SECONDS)
            except Exception as error:
                logger.exception("A turn of %s failed", self.record.id)
                for turn in transcript.unfinished[:1]:
                    transcript.end(turn, "failed", error=f"Crannog failed: {type(error).__name__}.")

    async def _see_through(self, turn: int) -> None:
        if driver := self._driver:
            await driver.deliver(turn, self.transcript.prompt_of(turn))
        self.transcript.end(turn, "interrupted", error=_LOST)

    async def _begin(self, turn: int) -> int | None:
        """None if it was cancelled or failed before the agent could be told."""
        transcript, stops, has_waited = self.transcript, 0, False
        while turn in transcript.queue and not self._lifecycle.closing:
            try:
                return await self._hand_over(turn)
            except (CapacityError, DiskFullError, ProviderOfflineError) as error:
                if not has_waited:
                    transcript.note(f"The message waits. {error.message}")
                has_waited = True
                await asyncio.sleep(RETRY_SECONDS)
            except CrannogError as error:
                # Nothing was delivered, so a sandbox that was stopped or deleted just now is no obstacle.
                was_stopped = isinstance(
                    error, CommandInterruptedError | SandboxNotRunningError | SandboxNotFoundError
                )
                if not self._lifecycle.closing and (not was_stopped or (stops := stops + 1) == _ATTEMPTS):
                    transcript.end(turn, "failed", error=error.message, hint=error.hint)
        return None

    async def _hand_over(self, turn: int) -> int | None:
        record, transcript = self.record, self.transcript
        entry = await self.sandbox()
        await self._drivers.refresh(entry)
        if not (self._driver and self._driver.serves(entry)):
            if self._driver:
                self._driver.close()
            self._driver = await self._drivers.start(record, transcript, entry)
        driver = self._driver
        preface = await self._drivers.preface(record, transcript, driver)
        if entry.record.status != "running" or not driver.serves(entry):
            raise SandboxNotRunningError("The sandbox or its agent stopped before the message was delivered.")
        if turn not in transcript.queue:
            return None
        if record.conversation != driver.conversation:
            record.conversation = driver.conversation
            self._store.save(record)
        transcript.start(turn, driver.take(turn), preface)
        return turn
