"""How much may be on its way, and how fast the other end may talk."""

import asyncio
import math
import time

LARGE = 16 << 10  # So many bytes are acknowledged at once.

_LEAST, _FIRST, _MOST = 2 * LARGE, 4 * LARGE, 8 << 20
_LARGEST_PIECE = 256 << 10
_QUEUE_SECONDS = 0.02
_MEMORY_SECONDS = 30


class Allowance:
    """Just enough to fill the path. Any more would wait in its buffers, ahead of a terminal's keys."""

    def __init__(self) -> None:
        self.bytes = _FIRST
        self._quickest = [math.inf, math.inf]  # In this period and the last, since a path can change.
        self._period = 0

    @property
    def piece(self) -> int:
        return max(LARGE, min(self.bytes // 4, _LARGEST_PIECE))

    def note(self, acknowledged: int, round_trip: float, was_in_flight: int) -> None:
        if (period := int(time.monotonic() / _MEMORY_SECONDS)) != self._period:
            self._period, self._quickest = period, [math.inf, self._quickest[0]]
            self.bytes = max(_LEAST, self.bytes // 2)  # So that an empty queue is seen again.
        self._quickest[0] = min(self._quickest[0], round_trip)
        if round_trip > min(self._quickest) + _QUEUE_SECONDS:
            self.bytes = max(_LEAST, self.bytes - acknowledged // 2)
        elif 2 * was_in_flight >= self.bytes:
            self.bytes = min(_MOST, self.bytes + acknowledged // 2)


class Throttle:
    """Lets a second's worth through at once."""

    def __init__(self, per_second: float) -> None:
        self._each = 1 / per_second
        self._paid_until = 0.0

    async def pay(self, count: int = 1) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - 1) + count * self._each
        if self._paid_until > now:
            await asyncio.sleep(self._paid_until - now)
