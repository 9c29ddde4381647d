"""All that the asynchronous SDK does differently from the synchronous one."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TypeVar

T = TypeVar("T")

_READ_AHEAD = 32

sleep = asyncio.sleep
in_thread = asyncio.to_thread


async def wait(descriptor: int, *, read: bool, write: bool = False, timeout: float | None = None) -> bool:
    """True if it can be read. Raises TimeoutError."""
    loop = asyncio.get_running_loop()
    ready: asyncio.Future[bool] = loop.create_future()

    def wake(readable: bool) -> None:
        if not ready.done():
            ready.set_result(readable)

    if read:
        loop.add_reader(descriptor, wake, True)
    if write:
        loop.add_writer(descriptor, wake, False)
    try:
        async with asyncio.timeout(timeout):
            return await ready
    finally:
        loop.remove_reader(descriptor)
        loop.remove_writer(descriptor)


async def from_blocking(items: Iterator[T]) -> AsyncIterator[T]:
    while (item := await asyncio.to_thread(next, items, None)) is not None:
        yield item


async def read_ahead(items: AsyncIterator[T]) -> AsyncIterator[list[T]]:
    """Each time, all that has come while the caller was busy."""
    waiting: asyncio.Queue[T | Exception] = asyncio.Queue(_READ_AHEAD)

    async def read() -> None:
        try:
            while True:
                await waiting.put(await anext(items))
        except Exception as ending:
            await waiting.put(ending)

    reading = asyncio.create_task(read())
    try:
        while True:
            batch = [await waiting.get(), *(waiting.get_nowait() for _ in range(waiting.qsize()))]
            if ready := [item for item in batch if not isinstance(item, Exception)]:
                yield ready
            if isinstance(batch[-1], StopAsyncIteration):
                return
            if isinstance(batch[-1], Exception):
                raise batch[-1]
    finally:
        reading.cancel()


async def to_blocking(items: AsyncIterator[T], consume: Callable[[Iterator[T]], None]) -> None:
    """`consume` gets a thread of its own: in the shared pool, many waiting copies would starve the rest."""
    loop = asyncio.get_running_loop()
    supply: queue.SimpleQueue[T | BaseException] = queue.SimpleQueue()
    # True asks for an item. Anything else is how `consume` ended.
    demand: asyncio.Queue[bool | BaseException] = asyncio.Queue()

    def take() -> Iterator[T]:
        while True:
            loop.call_soon_threadsafe(demand.put_nowait, True)
            item = supply.get()
            if isinstance(item, StopAsyncIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item

    def run() -> None:
        outcome: bool | BaseException = False
        try:
            consume(take())
        except BaseException as error:
            outcome = error
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(demand.put_nowait, outcome)

    threading.Thread(target=run, daemon=True).start()
    try:
        while (word := await demand.get()) is True:
            try:
                supply.put(await anext(items))
            except Exception as error:
                supply.put(error)
    except BaseException as error:
        supply.put(error)
        raise
    if word:
        raise word


class Background:
    """Work beside the caller's own."""

    def __init__(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        self._task = asyncio.create_task(work())

    def abandon(self) -> None:
        self._task.cancel()
