"""Stops a sandbox that outgrows its disk, before the kubelet would evict its pod and so delete its files."""

import asyncio
import contextlib
import socket

from crannog.model.errors import CrannogError
from crannog.model.usage import LiveUsage
from crannog.pod.jobs import GUEST_SOCKET, Jobs
from crannog.providers.guest_client import GuestCall, GuestGoneError

_TICK_SECONDS = 0.5
_SLACK = 16 << 20


async def guard_disk(jobs: Jobs) -> None:
    while not (terms := jobs.terms()):
        await asyncio.sleep(_TICK_SECONDS)
    used = await _measure(jobs, 0) if terms["has_files"] else 0
    while True:
        # One that is over its limit may still run, to delete files, but not grow.
        allowed = max(terms["disk"], used + _SLACK)
        await _until_written(jobs, allowed - used)
        if (used := await _measure(jobs, used)) > allowed:
            await GuestCall.ask_briefly(_guest, "halt", {"reason": "out_of_disk", "pid": -1}, object)
            used = await _measure(jobs, used)


async def _until_written(jobs: Jobs, amount: int) -> None:
    """By anyone, to the node's disk. A walk costs too much to take while the sandbox cannot be over."""
    while amount >= 0:
        await asyncio.sleep(_TICK_SECONDS)
        amount -= jobs.disk_growth()


async def _measure(jobs: Jobs, otherwise: int) -> int:
    with contextlib.suppress(CrannogError, GuestGoneError, OSError):
        async with jobs.running() as job:
            await (call := GuestCall(job)).begin("usage", {})
            return (await call.result(LiveUsage)).disk_bytes
    return otherwise


def _guest() -> socket.socket:
    guest = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    guest.connect_ex(GUEST_SOCKET)
    return guest
