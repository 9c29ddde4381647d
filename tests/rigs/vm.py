"""Run a script on what users have: Debian's kernel, systemd and pure cgroup v2, in an emulated machine.

The script is run by bash as root, in a copy of the checkout, with no network. In the guest:

    python, pytest, crannog   a copy of the running virtual environment
    as-tester COMMAND...      runs a command as an ordinary, lingering user with subordinate ids
    /mnt/quota                an empty ext4 file system with project quotas

By hand: python -m tests.rigs.vm 'SCRIPT'
"""

import argparse
import os
import platform
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from crannog.providers.microvm.qemu import EMULATED_BOOT, EMULATED_CPU, PLAIN_BOOT
from tests.rigs.host import DIE_WITH_PARENT, RigError, require_packages
from tests.rigs.vm_disks import machine_files, make_job_disk

# The guest's run-job ends the output with this and three digits of exit code.
_TRAILER = b"\0end of job: "
_TRAILER_LENGTH = len(_TRAILER) + 3

_KERNEL_ARGUMENTS = (
    "root=/dev/nvme0n1 rootfstype=ext4 rootwait rw console=ttyS0 quiet panic=-1",
    "systemd.unified_cgroup_hierarchy=1",
    *PLAIN_BOOT,
    EMULATED_BOOT,
)


class VmTimeoutError(subprocess.TimeoutExpired):
    """Shows how far the script came, which its base class keeps out of a test's report."""

    def __str__(self) -> str:
        return f"The virtual machine ran for more than {self.timeout:g} s.\n{self.output}\n{self.stderr}"


def run_in_vm(
    script: str, *, timeout: float, echo: BinaryIO | None = None
) -> subprocess.CompletedProcess[str]:
    """Boot, run `script`, and return its exit code, with its stdout and stderr together as `stdout`.

    `stderr` holds the kernel's console. `timeout` covers the boot, but not the building of disks on
    first use. `echo` is given the output as it comes.
    """
    if platform.machine() != "x86_64":
        raise RigError("The virtual machine runs this host's Python packages, so it needs an x86-64 host.")
    require_packages("qemu-system-x86", "e2fsprogs", "git")
    machine = machine_files()
    with tempfile.TemporaryDirectory(prefix="crannog-vm-") as directory:
        scratch = Path(directory)
        console = scratch / "console"
        argv = _qemu_command(machine, make_job_disk(script, scratch), console)
        received = bytearray()
        with console.open("ab") as log, _start(argv, log) as qemu:
            try:
                exit_code = _collect(_read_until(qemu.stdout, time.monotonic() + timeout), received, echo)
            except TimeoutError:
                raise VmTimeoutError(script, timeout, _text(received), _text(console.read_bytes())) from None
            finally:
                qemu.kill()
        output, console_text = _text(received), _text(console.read_bytes())
    if exit_code is None:
        raise RigError(f"The virtual machine stopped before its script ended.\n{output}\n{console_text}")
    return subprocess.CompletedProcess(script, exit_code, output, console_text)


def _qemu_command(machine: Path, job_disk: Path, console: Path) -> list[str]:
    argv = [
        *("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
        *("-nic", "none", "-machine", "q35,sata=off,smm=off", "-accel", "tcg,thread=multi"),
        *("-cpu", EMULATED_CPU, "-smp", "2", "-m", "3G"),
        *("-kernel", str(machine / "vmlinuz"), "-append", " ".join(_KERNEL_ARGUMENTS)),
        *("-chardev", f"file,id=console,append=on,path={console}", "-serial", "chardev:console"),
        *("-serial", "stdio"),
        # The one disk driver built into Debian's cloud kernel, so it needs no initramfs.
        *("-device", "nvme,serial=disks"),
    ]
    for number, image in enumerate([machine / "root.img", job_disk, machine / "quota.img"], start=1):
        argv += ["-drive", f"id=disk{number},file={image},format=raw,if=none,snapshot=on,cache=unsafe"]
        argv += ["-device", f"nvme-ns,drive=disk{number},nsid={number}"]
    return argv


def _start(argv: list[str], log: BinaryIO) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [*DIE_WITH_PARENT, *argv], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
    )


def _read_until(pipe: BinaryIO, deadline: float) -> Iterator[bytes]:
    while (remaining := deadline - time.monotonic()) > 0 and select.select([pipe], [], [], remaining)[0]:
        if not (chunk := os.read(pipe.fileno(), 65536)):
            return
        yield chunk
    raise TimeoutError


def _collect(chunks: Iterator[bytes], output: bytearray, echo: BinaryIO | None) -> int | None:
    """Add the script's output to `output`. Return its exit code, or None if the trailer never came."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        start = _trailer_start(pending)
        ready, pending = pending[:start], pending[start:]
        output += ready
        if echo:
            echo.write(ready)
            echo.flush()
        if len(pending) >= _TRAILER_LENGTH:
            return int(pending[len(_TRAILER) : _TRAILER_LENGTH])
    return None


def _trailer_start(data: bytes) -> int:
    """Where the trailer begins, or may be beginning if it is split between reads; else the end."""
    if (start := data.find(_TRAILER)) >= 0:
        return start
    start = data.rfind(_TRAILER[:1])
    return start if start >= 0 and _TRAILER.startswith(data[start:]) else len(data)


def _text(data: bytes | bytearray) -> str:
    return data.decode(errors="replace")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("script")
    parser.add_argument("--timeout", type=float, default=3600, metavar="SECONDS")
    arguments = parser.parse_args()
    # Unwind on SIGTERM too, so that the job's disk is removed.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        return run_in_vm(arguments.script, timeout=arguments.timeout, echo=sys.stdout.buffer).returncode
    except VmTimeoutError as error:
        print(f"Timed out after {error.timeout:g} s.\n{error.stderr}", file=sys.stderr)
        return 124
    except RigError as error:
        print(error, file=sys.stderr)
        return 125


if __name__ == "__main__":
    sys.exit(main())
