"""What the two ways of talking to an agent have in common."""

import abc
import contextlib
from typing import Any

from crannog.control.guests.process_link import ProcessLink
from crannog.control.nodes.fleet import Fleet
from crannog.control.sandboxes.registry import Entry
from crannog.control.sessions.transcript import Place, Transcript
from crannog.model.errors import CrannogError
from crannog.model.sessions import Outcome

KILL = 9


class Driver(abc.ABC):
    """It serves one life of one sandbox, and writes what the agent says into the transcript."""

    def __init__(self, fleet: Fleet, transcript: Transcript, place: Place) -> None:
        self.place = place
        self.is_open = True
        self.conversation: str | None = None
        self._fleet = fleet
        self._transcript = transcript
        self._turn: int | None = None
        self._is_cancelled = False

    def serves(self, entry: Entry) -> bool:
        return self.is_open and self.place[:2] == (entry.id, entry.record.life)

    def take(self, turn: int) -> Place:
        """Returns where that turn's output begins."""
        self._turn, self._is_cancelled = turn, False
        return self.place

    @abc.abstractmethod
    async def deliver(self, turn: int, text: str) -> None:
        """Returns when the turn is over. To repeat this after a crash repeats nothing."""

    async def cancel(self, *, by_force: bool) -> None:
        self._is_cancelled = True
        with contextlib.suppress(CrannogError):  # Whatever has ended the process ends the turn.
            await (self._link().signal(KILL) if by_force else self._ask_to_stop())

    def close(self) -> None:
        """The agent is left as it is."""
        self.is_open = False

    @abc.abstractmethod
    async def _ask_to_stop(self) -> None: ...

    def _link(self) -> ProcessLink:
        return ProcessLink(self._fleet, self.place.sandbox, self.place.process, is_patient=True)

    def _end(self, status: Outcome, **details: Any) -> None:
        if self._is_cancelled and status != "completed":
            status, details = "cancelled", {}
        if self._turn:
            self._transcript.end(self._turn, status, self.place, **details)
        self._turn = None
