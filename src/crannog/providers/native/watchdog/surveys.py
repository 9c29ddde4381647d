"""Whose files are walked next.

A walk is dear and asking the disk for its free space is not. So a sandbox is walked at once only when the
disk has taken enough that it could be over its limit, and otherwise now and then.
"""

from __future__ import annotations

import os

from crannog.providers.native.watchdog.ward import Ward

_AT_ONCE = 2


class Surveys:
    def __init__(self) -> None:
        self.written = 0  # What the whole disk has taken so far.
        self.running: dict[int, Ward] = {}  # By the pipe that gives the report.
        # Two queues that take turns, so that a writer does not wait behind a crowd, nor a crowd for ever.
        self._pressing: dict[Ward, None] = {}
        self._patient: dict[Ward, None] = {}
        self._turns = [self._pressing, self._patient]

    def ask_for_suspects(self, wards: list[Ward]) -> None:
        for ward in wards:
            is_waiting = ward in self._pressing or ward in self._patient
            if not is_waiting and self._may_survey(ward) and ward.is_suspect(self.written):
                self._ask(ward)

    def ask_for_those_due(self, wards: list[Ward], most_quiet: int, *, is_disk_tight: bool) -> None:
        """Of those that have hardly run, only the `most_quiet` that have waited longest."""
        self._pressing |= {ward: None for ward in self._patient if ward.could_be_full}
        due = [ward for ward in wards if ward.is_due(is_disk_tight=is_disk_tight) and self._may_survey(ward)]
        for place, ward in enumerate(sorted(due, key=lambda ward: (ward.could_be_full, ward.surveyed_at))):
            if place < most_quiet or ward.could_be_full or is_disk_tight:
                self._ask(ward)

    def press(self, ward: Ward) -> None:
        if self._may_survey(ward):
            self._pressing[ward] = None

    def begin(self) -> None:
        while len(self.running) < _AT_ONCE and any(self._turns):
            self._turns.reverse()
            ward = next(iter(self._turns[0] or self._turns[1]))
            self._strike(ward)
            self.running[ward.begin_survey(self.written)] = ward

    def end(self, pipe: int) -> None:
        self.running.pop(pipe).end_survey(os.read(pipe, 64))
        os.close(pipe)

    def forget(self, ward: Ward) -> None:
        self._strike(ward)
        for pipe in [pipe for pipe, surveyed in self.running.items() if surveyed is ward]:
            del self.running[pipe]
            os.close(pipe)

    def _may_survey(self, ward: Ward) -> bool:
        return not ward.note["hard_disk_limit"] and ward not in self.running.values()

    def _ask(self, ward: Ward) -> None:
        (self._pressing if ward.could_be_full else self._patient)[ward] = None

    def _strike(self, ward: Ward) -> None:
        for queue in self._turns:
            queue.pop(ward, None)
