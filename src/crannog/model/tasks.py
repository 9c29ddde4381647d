"""Asyncio tasks: in groups, and those that outlast the call which began them."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from typing import Any, TypeVar

K = TypeVar("K")
T = TypeVar("T")


async def cancel_all(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Returns once they have ended, and so have let go of all that they held."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """One that fails leaves its parent marked as cancelled, which before 3.11.3 breaks its later timeouts."""
    parent = asyncio.current_task()
    assert parent
    cancellations = parent.cancelling()
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup:
        while sys.version_info < (3, 11, 3) and parent.cancelling() > cancellations:
            parent.uncancel()
        raise


@contextlib.contextmanager
def ungrouped(*kinds: type[Exception]) -> Iterator[None]:
    """Raises a group's first error, if all are of those kinds. Before 3.11.4, `except*` groups it anew."""
    try:
        yield
    except ExceptionGroup as group:
        if group.split(kinds)[1]:
            raise
        raise group.exceptions[0] from None


class SharedTasks(dict[K, asyncio.Task[T]]):
    """At most one for each key, for as long as it runs."""

    def join(self, key: K, begin: Callable[[], Coroutine[Any, Any, T] | asyncio.Task[T]]) -> asyncio.Task[T]:
        def end(task: asyncio.Task[T]) -> None:
            del self[key]
            if not task.cancelled():
                task.exception()  # Nobody may be waiting for it any more.

        if key not in self:
            self[key] = asyncio.ensure_future(begin())
            self[key].add_done_callback(end)
        return self[key]
