"""What a host must have for microVMs. Each function returns its part, or refuses with the fix."""

import fcntl
import grp
import os
import shutil
from pathlib import Path

from crannog.guest.syscall_numbers import MACHINE
from crannog.model.errors import UnsupportedError

KVM_DEVICE = "/dev/kvm"
KVM_GET_API_VERSION, KVM_CREATE_VM, KVM_CREATE_VCPU, KVM_API_VERSION = 0xAE00, 0xAE01, 0xAE41, 12

# The cell shows the host's /usr and no other programs.
_PROGRAMS = "/usr/local/bin:/usr/bin:/usr/local/libexec:/usr/libexec:/usr/lib:/usr/lib/qemu"
_KVM_FIX = (
    "Turn on virtualisation in the firmware, or nested virtualisation for a cloud machine, "
    "and run `sudo modprobe kvm_intel` or `sudo modprobe kvm_amd`."
)


def find_qemu() -> str:
    if MACHINE != "x86_64":
        raise UnsupportedError(f"MicroVMs run on x86_64, not on {MACHINE}.", "Use the gvisor provider.")
    return _find("qemu-system-x86_64", "Run `sudo apt install qemu-system-x86`.")


def find_file_server() -> str:
    return _find("virtiofsd", "Run `sudo apt install virtiofsd`; on Debian 12 it comes with qemu-system-x86.")


def _find(name: str, fix: str) -> str:
    if not (path := shutil.which(name, path=_PROGRAMS)):
        raise UnsupportedError(f"There is no {name} under /usr.", fix)
    return path


def open_device(path: str, fix_if_absent: str) -> int:
    try:
        return os.open(path, os.O_RDWR)
    except PermissionError:
        raise UnsupportedError(f"This user may not open {path}.", _how_to_be_let_in(path)) from None
    except OSError as error:
        raise UnsupportedError(f"There is no usable {path} ({error.strerror}).", fix_if_absent) from None


def _how_to_be_let_in(path: str) -> str:
    status = os.stat(path)
    groups = [group.gr_name for group in grp.getgrall() if group.gr_gid == status.st_gid != 0]
    if groups and status.st_mode & 0o060 == 0o060:
        return f"Run `sudo usermod -aG {groups[0]} $USER`, log in again, and run `crannog daemon stop`."
    return f"Run `sudo chmod 666 {path}`."


def probe_kvm(device: str) -> None:
    """The device can be there and still make no machine, as in a virtual machine or beside a hypervisor."""
    opened = [open_device(device, _KVM_FIX)]
    try:
        if (version := fcntl.ioctl(opened[0], KVM_GET_API_VERSION)) != KVM_API_VERSION:
            raise UnsupportedError(f"The interface of {device} has the unknown version {version}.", _KVM_FIX)
        for request in (KVM_CREATE_VM, KVM_CREATE_VCPU):
            opened.append(fcntl.ioctl(opened[-1], request, 0))
    except OSError as error:
        raise UnsupportedError(
            f"No machine can be made with {device} ({error.strerror}).", _KVM_FIX
        ) from None
    finally:
        for descriptor in opened:
            os.close(descriptor)


def counter_khz() -> int:
    """The rate of the host's time stamp counter, from which Linux derives this figure."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return round(float(next(line for line in lines if line.startswith("bogomips")).split()[-1]) * 500)
