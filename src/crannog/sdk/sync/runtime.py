"""All that the synchronous SDK does differently from the asynchronous one."""

from __future__ import annotations

import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

sleep = time.sleep


def in_thread(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    return work(*arguments, **options)


def wait(descriptor: int, *, read: bool, write: bool = False, timeout: float | None = None) -> bool:
    """True if it can be read. Raises TimeoutError."""
    waiting = select.poll()
    waiting.register(descriptor, (select.POLLIN if read else 0) | (select.POLLOUT if write else 0))
    ready = waiting.poll(None if timeout is None else min(max(timeout, 0) * 1000, 2**31 - 1))
    if not ready:
        raise TimeoutError
    return ready[0][1] != select.POLLOUT


def from_blocking(items: Iterator[T]) -> Iterator[T]:
    return items


def to_blocking(items: Iterator[T], consume: Callable[[Iterator[T]], None]) -> None:
    consume(items)


class Background:
    """Work beside the caller's own."""

    def __init__(self, work: Callable[[], None]) -> None:
        import threading

        threading.Thread(target=work, daemon=True).start()

    def abandon(self) -> None:
        """A thread cannot be cancelled. It ends at its next write, which the ended process refuses."""
