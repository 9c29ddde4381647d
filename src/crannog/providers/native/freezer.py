"""Freezes a sandbox with cgroup v2's freezer. v1's is never used: its tasks cannot be killed."""

import asyncio
import time

from crannog.guest.linux import read_file, write_file
from crannog.model.errors import SandboxFailedError

_PATIENCE_SECONDS = 30
_SPINS = 20


async def freeze(group: str) -> None:
    write_file(f"{group}/cgroup.freeze", "1")
    start, looks = time.monotonic(), 0
    # Read again and again, because the kernel holds back its notification for up to 20 ms.
    while "frozen 1" not in read_file(f"{group}/cgroup.events"):
        if time.monotonic() - start > _PATIENCE_SECONDS:
            thaw(group)
            raise SandboxFailedError("A process of the sandbox is stuck in the kernel, and would not freeze.")
        looks += 1
        await asyncio.sleep(0 if looks < _SPINS else 0.001)


def is_frozen(group: str) -> bool:
    return read_file(f"{group}/cgroup.freeze").startswith("1")


def thaw(group: str) -> None:
    write_file(f"{group}/cgroup.freeze", "0")
