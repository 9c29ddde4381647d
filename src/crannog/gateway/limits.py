"""Each sandbox's share of the gateway."""

import time

MAX_CONNECTIONS = 512
CONNECTIONS_PER_SECOND = 500
QUERIES_PER_SECOND = 1000
OPENINGS_PER_SECOND = 100  # Each costs the gateway two TLS handshakes.
CONCURRENT_LOOKUPS = 4

_BURST_SECONDS = 4
_CONNECTIONS_WHEN_CROWDED = 16


class Pace:
    """A token bucket, kept as the time at which it will be full again."""

    __slots__ = ("_full_at", "_interval")

    def __init__(self, per_second: int) -> None:
        self._interval = 1 / per_second
        self._full_at = 0.0

    def spend(self, events: int = 1) -> float:
        """Counts them, and returns the seconds to wait before the next."""
        now = time.monotonic()
        self._full_at = max(self._full_at, now) + events * self._interval
        return max(0.0, self._full_at - now - _BURST_SECONDS)


class ConnectionBudget:
    """Shares out the open-file limit, so that a few greedy sandboxes cannot use it up."""

    def __init__(self, open_file_limit: int) -> None:
        # A connection takes two descriptors. A quarter are left for the sandboxes' own sockets.
        self._capacity = open_file_limit * 3 // 8
        self._in_use = 0

    def take(self, already_held: int) -> bool:
        crowded = self._in_use >= self._capacity // 2
        share = _CONNECTIONS_WHEN_CROWDED if crowded else MAX_CONNECTIONS
        if already_held >= share or self._in_use >= self._capacity:
            return False
        self._in_use += 1
        return True

    def give_back(self) -> None:
        self._in_use -= 1
