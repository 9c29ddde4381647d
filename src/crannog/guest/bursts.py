"""Tells when output comes in a rush of small writes, each of which would wake every process on its way."""

import time

REST_SECONDS = 0.002

_SMALL = 4000  # A terminal gives at most 4,095 bytes at once.
_GAP_SECONDS = 0.00025  # Less than any answer from outside the sandbox takes, so a dialogue is never slowed.
_READS = 8


class Burst:
    def __init__(self) -> None:
        self._reads = 0
        self._waiting_since = 0.0

    def note_wait(self) -> None:
        self._waiting_since = time.monotonic()

    def note_output(self) -> None:
        self._reads = self._reads + 1 if time.monotonic() - self._waiting_since < _GAP_SECONDS else 0

    def calls_for_rest(self, count: int) -> bool:
        """After a read of so many bytes. What gathers during a rest is no proof that the rush goes on."""
        if self._reads < _READS or count >= _SMALL:
            return False
        self._reads = _READS - 2
        return True
