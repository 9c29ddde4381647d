"""The guest's loop, with what a checkpoint needs of it."""

from __future__ import annotations

import contextlib
import os

from crannog.guest.loop import HANG_UP, READ, WRITE, Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


class SavableLoop(Loop):
    def __init__(self) -> None:
        super().__init__()
        self._events: dict[int, int] = {}

    def watch(self, descriptor: int, events: int, callback: Callable[[int], None]) -> None:
        super().watch(descriptor, events, callback)
        self._events[descriptor] = events

    def replace(self, descriptor: int, other: int) -> None:
        """Makes it a copy of `other`. If it is watched, then from now on for anything."""
        callback = self._callbacks.get(descriptor)
        self.forget(descriptor)
        os.dup2(other, descriptor, inheritable=False)
        if callback:
            self.watch(descriptor, READ | WRITE | HANG_UP, callback)

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Older releases of gVisor cannot save a TCP socket while epoll watches it."""
        for descriptor in self._callbacks:
            self._epoll.unregister(descriptor)
        try:
            yield
        finally:
            for descriptor in self._callbacks:
                self._epoll.register(descriptor, self._events[descriptor])
