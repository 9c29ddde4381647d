"""gVisor, as the daemon sees it."""

import asyncio
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

import msgspec

from crannog.model.diagnosis import Check
from crannog.model.errors import UnsupportedError
from crannog.model.settings import Settings
from crannog.model.sizes import Limits
from crannog.providers.base import Launch, Offer
from crannog.providers.cell.driver import Driver, Machine
from crannog.providers.gvisor import runsc
from crannog.providers.gvisor.engine import DRAFT, MEMORY
from crannog.providers.gvisor.kit import GUEST_COMMAND, build_kit
from crannog.providers.gvisor.memories import GvisorMemories
from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.checks import CGROUP_FIX
from crannog.providers.native.ids import SUBORDINATE_FIX, Ids
from crannog.providers.native.instance import RUN_DIRECTORY, load_instance
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.trash import Trash

_NAME = "gvisor"
_INSTALL = "Install gVisor's runsc, as with `sudo apt install runsc`."
_OWN_MEMORY = 64 << 20  # Of gVisor's kernel and file server, and the guest.
_TIME_TO_REACT = 384 << 20  # What a workload can take between passing its limit and being killed.


class GvisorDriver(Driver):
    engine = "crannog.providers.gvisor.engine"
    patience = 600  # A large image takes long to read.

    def __init__(self, settings: Settings, ids: Ids) -> None:
        super().__init__(settings, ids)
        self._kit: str | None = None
        self._building = asyncio.Lock()

    def offer(self, hierarchies: list[Hierarchy] | None) -> Offer:
        controllers = {name for hierarchy in hierarchies or () for name in hierarchy.controllers}
        if not (path := runsc.find()):
            check = Check(_NAME, "failed", "runsc is not on the daemon's PATH", _INSTALL)
        elif not self.ids.many:
            check = Check(_NAME, "failed", "runsc needs subordinate ids", SUBORDINATE_FIX)
        elif hierarchies is not None and not {"memory", "pids"} <= controllers:
            check = Check(_NAME, "failed", "its limits need cgroups for memory and processes", CGROUP_FIX)
        else:
            check = Check(_NAME, "ok", f"runsc is {path}")
        return Offer("user-kernel", (check,))

    def allowance(self, limits: Limits) -> Limits:
        # Each process is one or more of the host's as well, and may have a thread of gVisor's waiting for it.
        return msgspec.structs.replace(
            limits, memory=limits.memory + _OWN_MEMORY + _TIME_TO_REACT, pids=4 * limits.pids + 512
        )

    def watched_memory(self, limits: Limits) -> int:
        return limits.memory + _OWN_MEMORY

    def memories(self, machine: Machine, jobs: Jobs, trash: Trash) -> GvisorMemories:
        return GvisorMemories(self.settings.home, machine, self._current_makings, jobs, trash)

    async def plan(self, launch: Launch) -> dict[str, Any]:
        if launch.mounts:
            raise UnsupportedError("The gvisor provider cannot share a host directory.")
        program, kit = await self._parts()
        (self.settings.home / "sandboxes" / launch.id).mkdir(0o711, exist_ok=True)
        (memory := self.settings.home / "sandboxes" / launch.id / MEMORY).mkdir(exist_ok=True)
        memory.chmod(0o711)
        (memory / DRAFT).mkdir(exist_ok=True)
        (memory / DRAFT).chmod(0o777)  # For the cell's root. Nobody else can get this far.
        return {
            "runsc": program.path,
            "sidecars": program.sidecars,
            "flags": program.flags,
            "save_flags": program.save_flags,
            "cannot_save": program.cannot_save,
            "kit": kit,
            "makings": _makings(program, kit),
            "guest": GUEST_COMMAND,
            "image": None,
        }

    async def _current_makings(self) -> dict[str, str]:
        return _makings(*await self._parts())

    async def _parts(self) -> tuple[runsc.Runsc, str]:
        if not (path := runsc.find()):
            raise UnsupportedError("runsc is not on the daemon's PATH.", _INSTALL)
        async with self._building:
            self._kit = self._kit or await asyncio.to_thread(build_kit, self.settings.home, self._any_runs())
            return await asyncio.to_thread(runsc.describe, path), self._kit

    def _any_runs(self) -> bool:
        notes = map(load_instance, map(str, (self.settings.home / RUN_DIRECTORY).iterdir()))
        return any(note and note.get("provider") == _NAME for note in notes)


def _makings(program: runsc.Runsc, kit: str) -> dict[str, str]:
    """What an image of memory depends on, each under the name that a user would know it by."""
    return {"runsc": program.release, "Crannog or Python": kit, "CPU": _processor()}


@functools.cache
def _processor() -> str:
    features = re.search(r"^(flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return hashlib.sha256(features[0].encode() if features else b"").hexdigest()[:16]
