"""How long a leader may go on without word from its database."""

import threading
import time
from collections.abc import Callable
from typing import NoReturn

LEASE_SECONDS = 5
OUST_SECONDS = LEASE_SECONDS + 1  # By when a silent leader has given up, if it runs at all.

_BEAT_SECONDS = 0.5
_LOOK_SECONDS = 0.1


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It goes on while the machine is suspended.


class Lease:
    """It has threads of its own, since the loop may be waiting for the very database that has gone."""

    def __init__(self, beat: Callable[[], object], give_up: Callable[[str], NoReturn]) -> None:
        self._beat = beat
        self._give_up = give_up
        self._ends_at: float | None = None
        self._over = threading.Event()
        threading.Thread(target=self._renew, daemon=True).start()

    def enforce(self) -> None:
        """From now on. Until then a statement may take any time, as a migration does."""
        began = _now()
        self._beat()
        self._ends_at = began + LEASE_SECONDS
        threading.Thread(target=self._watch, daemon=True).start()

    def confirm(self) -> None:
        if self._ends_at and _now() > self._ends_at and not self._over.is_set():
            self._give_up(f"it has had no answer for {LEASE_SECONDS} s")

    def end(self) -> None:
        self._over.set()

    def _renew(self) -> None:
        while not self._over.wait(_BEAT_SECONDS):
            began = _now()
            try:
                self._beat()
            except Exception as error:
                if not self._over.is_set():
                    self._give_up(str(error))
            if self._ends_at:
                self._ends_at = began + LEASE_SECONDS

    def _watch(self) -> None:
        while not self._over.wait(_LOOK_SECONDS):
            self.confirm()
