"""Looks after sandboxes as time passes: sees which are at work, and carries out what is due."""

import asyncio
import contextlib
import logging
import os
from collections import Counter
from collections.abc import Callable
from typing import Annotated

import msgspec

from crannog.control.lifecycle import deadlines
from crannog.control.lifecycle.holders import Holders
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import FROZEN, Event, state_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.resources.admission import Admission
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import CrannogError
from crannog.model.settings import Settings

LINGER_SECONDS = 60
MAX_FAILED = 200  # In each workspace.

_TOMBSTONE_SECONDS = 365 * 86400
_BUSY_SHARE = 0.02  # Of one CPU. An idle server's timers stay well below it.
_REFRESH_SECONDS = 2
_LOOKS_PER_TIMEOUT = 10
_LONGEST_BETWEEN_LOOKS = 30
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")

logger = logging.getLogger(__name__)


class _Activity(msgspec.Struct):
    foreground: bool = False
    terminal_bytes: int = 0
    cpu_ticks: int = 0
    branch: Annotated[str, msgspec.Meta(max_length=256)] | None = None


class _Look(msgspec.Struct):
    at: float
    generation: int
    found: _Activity


class Keeper:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        admission: Admission,
        holders: Holders,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._fleet = fleet
        self._admission = admission
        self._holders = holders
        self._settings = settings
        self._clock = clock
        self._looks: dict[str, _Look] = {}
        self._errands: dict[str, asyncio.Task[None]] = {}
        lifecycle.on_destroyed.append(lambda entry: self._looks.pop(entry.id, None))

    def tick(self) -> None:
        """Each sandbox is seen to in a task of its own, so that a stuck one holds up no other."""
        now = self._clock()
        active = self._registry.active()
        crowded_out = self._crowded_out(active)
        self._drop_old_failures(active)
        for entry in active:
            is_in_reach = self._is_in_reach(entry)
            if entry.record.status == "destroyed":
                is_awaited = entry.record.role == "tombstone" and not is_in_reach
                linger = _TOMBSTONE_SECONDS if is_awaited else LINGER_SECONDS
                if now - entry.record.changed_at > linger and not entry.lock.locked():
                    self._lifecycle.forget(entry)
            elif (
                entry.record.role == "user"
                and is_in_reach
                and entry.id not in self._errands
                and (entry is crowded_out or self._needs_attention(entry, now))
            ):
                self._errands[entry.id] = self._lifecycle.in_background(
                    self._see_to(entry, entry is crowded_out)
                )

    async def settle(self) -> None:
        await asyncio.gather(*self._errands.values())

    async def refresh(self, entry: Entry) -> None:
        """Brings its branch up to date, if it has been used since the last look."""
        is_running = entry.record.status == "running" and self._is_in_reach(entry)
        if is_running and not entry.lock.locked() and self._used_since_look(entry):
            with contextlib.suppress(TimeoutError):  # Its node may be dead, and not yet known to be.
                await asyncio.wait_for(self._look(entry), _REFRESH_SECONDS)

    def note_work(self, entry: Entry) -> None:
        now = self._clock()
        if deadlines.work_counts(entry.record, self._settings, now):
            self._registry.note(entry, active_at=now)

    def is_short_of_memory(self) -> bool:
        return self._admission.available_memory() < 2 * self._settings.memory_reserve

    def _is_in_reach(self, entry: Entry) -> bool:
        return self._fleet.of(entry.record).online.is_set()

    def _drop_old_failures(self, active: list[Entry]) -> None:
        """No quota counts a failed sandbox."""
        counts: Counter[str] = Counter()
        failed = [each for each in active if each.record.status == "failed"]
        failed.sort(key=lambda each: each.record.created_at)
        for entry in reversed(failed):
            counts[entry.record.workspace] += 1
            if counts[entry.record.workspace] > MAX_FAILED and not entry.lock.locked():
                self._lifecycle.in_background(self._lifecycle.destroy(entry))

    def _crowded_out(self, active: list[Entry]) -> Entry | None:
        """One at a time, oldest first, since each may free enough."""
        if not self.is_short_of_memory():
            return None
        paused = [
            entry
            for entry in active
            if entry.record.status == "paused"
            and entry.record.role == "user"
            and entry.record.node == self._fleet.local.id
        ]
        if any(entry.id in self._errands for entry in paused):
            return None
        frozen = [entry for entry in paused if state_of(entry.record) == FROZEN]
        return min(frozen, key=lambda entry: entry.record.changed_at, default=None)

    def _needs_attention(self, entry: Entry, now: float) -> bool:
        record = entry.record
        if self._due(entry) or (entry.transfers and state_of(record) == FROZEN):
            return True
        if record.status != "running":
            return False
        look = self._looks.get(entry.id)
        interval = min(
            deadlines.idle_timeout(record, self._settings) / _LOOKS_PER_TIMEOUT, _LONGEST_BETWEEN_LOOKS
        )
        return (
            self._used_since_look(entry) or not look or now - look.at >= (interval or _LONGEST_BETWEEN_LOOKS)
        )

    def _used_since_look(self, entry: Entry) -> bool:
        return entry.id not in self._looks or self._looks[entry.id].at <= entry.record.used_at

    def _due(self, entry: Entry) -> Event | None:
        record = entry.record
        if record.holder and self._holders.has_died(record.holder, record.active_at):
            return "destroy"
        step = deadlines.next_step(record, self._settings, self._clock())[0]
        return "hibernate" if step != "destroy" and self._lifecycle.is_too_weak(entry) else step

    async def _see_to(self, entry: Entry, crowded_out: bool) -> None:
        try:
            if entry.transfers and state_of(entry.record) == FROZEN:
                await self._lifecycle.wake(entry)
            if entry.lock.locked():  # Its work cannot be seen now, so the next tick decides.
                return
            if entry.record.status == "running":
                await self._look(entry)
            if not self._is_in_reach(entry):  # It may have been at work all along.
                return
            if crowded_out:
                await self._lifecycle.apply(
                    entry, lambda: "hibernate" if state_of(entry.record) == FROZEN else None
                )
            if self._due(entry):
                await self._lifecycle.apply(entry, lambda: self._due(entry))
        except (CrannogError, OSError) as error:
            logger.error("%s: %s", entry.id, error)
        finally:
            del self._errands[entry.id]

    async def _look(self, entry: Entry) -> None:
        look = _Look(self._clock(), entry.record.generation, _Activity())
        found = await self._lifecycle.ask(entry, "activity", _Activity)
        if not found and not self._is_in_reach(entry):
            return
        last = self._looks.get(entry.id)
        if not last or last.generation != look.generation:
            last = _Look(entry.record.changed_at, look.generation, _Activity())
        look.found = found or last.found
        if entry.is_over:
            return
        self._looks[entry.id] = look
        if found and found.branch != entry.record.branch:
            self._registry.note(entry, branch=found.branch)
        ticks = look.found.cpu_ticks - last.found.cpu_ticks
        uses_cpu = ticks > max(1, _BUSY_SHARE * _TICKS_PER_SECOND * (look.at - last.at))
        prints = look.found.terminal_bytes > last.found.terminal_bytes
        if entry.transfers or entry.cells or uses_cpu or prints or (found and found.foreground):
            self.note_work(entry)
