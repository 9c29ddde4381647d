"""The daemon's side of a microVM."""

import asyncio
import functools
import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from crannog.model.diagnosis import Check
from crannog.model.errors import SandboxFailedError, UnsupportedError
from crannog.model.sizes import Limits
from crannog.providers.base import Launch, Offer
from crannog.providers.cell.driver import Connect, Driver
from crannog.providers.guest_client import GuestCall
from crannog.providers.kit import kit_command
from crannog.providers.microvm import host, qemu
from crannog.providers.microvm.kernel import Kernel, find_kernel
from crannog.providers.microvm.layout import KIT
from crannog.providers.microvm.network import TUN_DEVICE
from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.ids import SUBORDINATE_FIX
from crannog.providers.native.meminfo import host_memory

if TYPE_CHECKING:
    from crannog.providers.microvm.boot_files import BootFiles

_KERNEL_AND_GUEST = 128 << 20
_PAGE_RECORDS = 50  # The kernel keeps about this fraction of memory to describe the rest.
_QEMU_AND_FILE_SERVER = 256 << 20
_THREADS = 64
_MOST_CPUS = 128
_ANSWER_SECONDS = 30


class MicroVmDriver(Driver):
    engine = "crannog.providers.microvm.engine"
    patience = 300  # An emulated boot takes seconds of CPU, and a sandbox may have a twentieth of one.

    @property
    def _is_emulated(self) -> bool:
        return self.settings.microvm_accelerator == "emulation"

    def offer(self, hierarchies: list[Hierarchy] | None) -> Offer:
        checks = (
            _check("KVM", self._accelerator, "warning" if self._is_emulated else "ok"),
            _check("QEMU", host.find_qemu),
            _check("files", host.find_file_server),
            _check("kernel", lambda: _describe(find_kernel(self.settings.microvm_kernel))),
            _check("tap", _tap),
            _check("users", self._users),
        )
        return Offer("shared-kernel" if self._is_emulated else "virtual-machine", checks)

    def allowance(self, limits: Limits) -> Limits:
        memory = _machine_memory(limits) + _QEMU_AND_FILE_SERVER + qemu.TRANSLATION_CACHE * self._is_emulated
        return msgspec.structs.replace(limits, memory=memory, pids=_machine_cpus(limits) + _THREADS)

    async def plan(self, launch: Launch) -> dict[str, Any]:
        kernel = find_kernel(self.settings.microvm_kernel)
        boot = await asyncio.to_thread(self._boot_files.of, kernel)
        machine = {
            "qemu": host.find_qemu(),
            "file_server": host.find_file_server(),
            "boot": boot,
            "init": kit_command(KIT, "crannog.providers.microvm.init"),
            "cpus": _machine_cpus(launch.limits),
            "memory": _machine_memory(launch.limits),
            "emulated": self._is_emulated,
            "tsc_khz": self._is_emulated and host.counter_khz(),
            "devices": ["/dev/null", "/dev/urandom", *([] if self._is_emulated else [host.KVM_DEVICE])],
        }
        # A group may be an ordinary user's right to KVM.
        return {"machine": machine, "keeps_groups": not self.ids.is_root}

    async def before_freeze(self, connect: Connect) -> None:
        if await _ask(connect, "suspend") is None:
            raise SandboxFailedError("The sandbox's kernel did not write out its files.", "Try again.")

    async def after_thaw(self, connect: Connect) -> None:
        await _ask(connect, "resume")

    async def before_stop(self, connect: Connect) -> None:
        await _ask(connect, "suspend")

    @functools.cached_property
    def _boot_files(self) -> "BootFiles":
        from crannog.providers.microvm.boot_files import BootFiles  # Few daemons need it.

        return BootFiles(self.settings.home)

    def _accelerator(self) -> str:
        if self._is_emulated:
            return "not used: emulation is slow, is for tests, and does not count as a virtual machine"
        host.probe_kvm(host.KVM_DEVICE)
        return f"{host.KVM_DEVICE} makes machines"

    def _users(self) -> str:
        if not self.ids.many:
            raise UnsupportedError("The file server needs subordinate ids.", SUBORDINATE_FIX)
        return "subordinate ids are there for the file server"


def _check(name: str, look: Callable[[], str], status: Literal["ok", "warning"] = "ok") -> Check:
    try:
        return Check(f"microvm {name}", status, look())
    except UnsupportedError as error:
        detail = error.message[0].lower() + error.message[1:].removesuffix(".")
        return Check(f"microvm {name}", "failed", detail, error.hint)


def _describe(kernel: Kernel) -> str:
    return f"Linux {kernel.release}, at {kernel.image}"


def _tap() -> str:
    os.close(host.open_device(TUN_DEVICE, "Run `sudo modprobe tun`."))
    return TUN_DEVICE


def _machine_cpus(limits: Limits) -> int:
    return min(math.ceil(limits.cpus), len(os.sched_getaffinity(0)), _MOST_CPUS)


def _machine_memory(limits: Limits) -> int:
    """The limit itself is held inside, so that the kernel and the guest outlive a workload that meets it."""
    wanted = min(limits.memory, host_memory())
    return (wanted + wanted // _PAGE_RECORDS + _KERNEL_AND_GUEST) >> 21 << 21


async def _ask(connect: Connect, operation: str) -> object:
    return await GuestCall.ask_briefly(connect, operation, {}, object, _ANSWER_SECONDS)
