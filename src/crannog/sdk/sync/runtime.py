"""All that the synchronous SDK does differently from the asynchronous one."""

from __future__ import annotations

import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

_READ_AHEAD = 32
# Python runs a signal's handler only between calls, so one that comes just before a wait must sit it out.
_SIGNAL_CHECK = 0.5

sleep = time.sleep


def in_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    return work(*arguments, **options)


def wait(descriptor: int, *, read: bool, write: bool = False, timeout: float | None = None) -> bool:
    """True if it can be read. Raises TimeoutError."""
    if sys.platform == "win32":  # It has no poll, and tells of a failed connect in the third list.
        own, timeout = [descriptor], None if timeout is None else max(timeout, 0)
        found = select.select(own * read, own * write, own, timeout)
        if not any(found):
            raise TimeoutError
        return bool(found[0])
    waiting = select.poll()
    waiting.register(descriptor, (select.POLLIN if read else 0) | (select.POLLOUT if write else 0))
    left = float("inf") if timeout is None else max(timeout, 0)
    while not (ready := waiting.poll(min(left, _SIGNAL_CHECK) * 1000)):
        if (left := left - _SIGNAL_CHECK) <= 0:
            raise TimeoutError
    return ready[0][1] != select.POLLOUT


def from_blocking(items: Iterator[T]) -> Iterator[T]:
    return items


def read_ahead(items: Iterator[T]) -> Iterator[list[T]]:
    """Each time, all that has come while the caller was busy."""
    import queue

    waiting: queue.Queue[T | Exception] = queue.Queue(_READ_AHEAD)
    is_wanted = True

    def read() -> None:
        try:
            while is_wanted:
                waiting.put(next(items))
        except Exception as ending:
            waiting.put(ending)

    Background(read)
    try:
        while True:
            batch = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
            if ready := [item for item in batch if not isinstance(item, Exception)]:
                yield ready
            if isinstance(batch[-1], StopIteration):
                return
            if isinstance(batch[-1], Exception):
                raise batch[-1]
    finally:
        is_wanted = False
        while not waiting.empty():  # So that the thread is not left waiting for room.
            waiting.get()


def to_blocking(items: Iterator[T], consume: Callable[[Iterator[T]], None]) -> None:
    consume(items)


class Background:
    """Work beside the caller's own."""

    def __init__(self, work: Callable[[], None]) -> None:
        import threading

        threading.Thread(target=work, daemon=True).start()

    def abandon(self) -> None:
        """A thread cannot be cancelled. It ends at its next write, which the ended process refuses."""
