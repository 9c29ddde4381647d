"""2,000 live sandboxes."""

import asyncio
import time

from benchmarks.large.beside import measure_beside, quick_calls
from benchmarks.large.table import MILLISECONDS, Peer, timed
from benchmarks.timing import async_answered
from crannog import AsyncSandbox

SIZE = 2000
_AT_ONCE = 16
_BETWEEN_LOOKS = 30  # Seconds. The daemon asks each sandbox once in that time whether it is at work.


async def for_each(items, work):
    async def take_turns():
        return [await work(item) for item in waiting]

    waiting = iter(items)
    return [each for part in await asyncio.gather(*(take_turns() for _ in range(_AT_ONCE))) for each in part]


def grow(table, side, sandboxes, count, alone):
    async def create(_):
        return await AsyncSandbox.create(client=side.client, used_by={"many": "1"})

    size = f"{count:,}"
    seconds, more = timed(lambda: asyncio.run(for_each(range(count - len(sandboxes)), create)))
    sandboxes.extend(more)
    table.note("Each of a crowd", "create", seconds / len(more), MILLISECONDS, size=size)
    table.time("Restart with live ones", "daemon", lambda: side.cli("daemon", "restart"), size=size)
    side.pid = side.home.daemon_pid()
    seconds, _ = timed(lambda: asyncio.run(for_each(sandboxes, async_answered)))
    table.note("Each of a crowd", "exec after that", seconds / count, MILLISECONDS, size=size)
    time.sleep(6)  # Until each guest's waiting child has gone.
    measure_beside(table, side, "live ones", count, alone, _BETWEEN_LOOKS)


def measure(runs, side, _server):
    time.sleep(_BETWEEN_LOOKS)  # Until the host has cleared up after the part before.
    alone, sandboxes = [Peer("alone", seconds) for seconds in quick_calls(side)], []
    for table, count in runs:
        grow(table, side, sandboxes, count, alone)
