"""The guest's event loop: epoll and a heap of timers. asyncio would cost each sandbox 0.7 MB."""

from __future__ import annotations

import heapq
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable

READ = select.EPOLLIN
WRITE = select.EPOLLOUT
HANG_UP = select.EPOLLRDHUP


class Timer:
    def __init__(self, due: float, callback: Callable[[], None]) -> None:
        self.due = due
        self.callback = callback

    def __lt__(self, other: Timer) -> bool:
        return self.due < other.due


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callable[[int], None]] = {}
        self._timers: list[Timer] = []
        self._fresh: set[int] = set()

    def watch(self, descriptor: int, events: int, callback: Callable[[int], None]) -> None:
        if descriptor in self._callbacks:
            self._epoll.modify(descriptor, events)
        else:
            self._epoll.register(descriptor, events)
            self._fresh.add(descriptor)
        self._callbacks[descriptor] = callback

    def accept(self, listener: _socket.socket, on_client: Callable[[int], None]) -> None:
        """From now on, hands over the descriptor of each connection."""

        def take(_events: int) -> None:
            try:
                descriptor, _ = listener._accept()  # type: ignore[attr-defined]
            except BlockingIOError:
                pass
            except OSError:  # Out of descriptors: wait for some to close, without spinning.
                self.forget(listener.fileno())
                self.later(0.1, lambda: self.accept(listener, on_client))
            else:
                on_client(descriptor)

        self.watch(listener.fileno(), READ, take)

    def forget(self, descriptor: int) -> None:
        if self._callbacks.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def later(self, seconds: float, callback: Callable[[], None]) -> Timer:
        timer = Timer(time.monotonic() + seconds, callback)
        heapq.heappush(self._timers, timer)
        return timer

    def cancel(self, timer: Timer | None) -> None:
        if timer in self._timers:
            self._timers.remove(timer)
            heapq.heapify(self._timers)

    def run(self) -> None:
        while True:
            try:
                self._step()
            except Exception:  # PID 1 takes the sandbox with it, so it outlives its own faults.
                sys.excepthook(*sys.exc_info())

    def _step(self) -> None:
        wait = min(max(self._timers[0].due - time.monotonic(), 0), 3600) if self._timers else -1
        ready = self._epoll.poll(wait, 32)
        self._fresh.clear()
        for descriptor, events in ready:
            # A number that was closed and taken again in this round must not get the old one's events.
            if descriptor not in self._fresh and (callback := self._callbacks.get(descriptor)):
                callback(events)
        while self._timers and self._timers[0].due <= time.monotonic():
            heapq.heappop(self._timers).callback()
