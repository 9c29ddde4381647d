"""System calls that Python does not wrap, under the kernel's own names."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import struct

from crannog.guest.syscall_numbers import NUMBERS

# PyDLL keeps the interpreter lock, so a child of clone3 finds the interpreter as the parent left it.
libc = ctypes.PyDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_EMPTY_PATH = 0x1000

CLONE_NEWTIME = 0x80
CLONE_NEWNS = 0x20000
CLONE_NEWCGROUP = 0x2000000
CLONE_NEWUTS = 0x4000000
CLONE_NEWIPC = 0x8000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
CLONE_INTO_CGROUP = 0x200000000

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_CAPBSET_DROP = 24
PR_CAP_AMBIENT = 47
PR_CAP_AMBIENT_RAISE = 2

RESOLVE_NO_MAGICLINKS = 0x02
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_IN_ROOT = 0x10

MFD_CLOEXEC = 1
RLIMIT_LOCKS = 10
SIGCHLD = 17

CAP_CHOWN = 0
CAP_DAC_OVERRIDE = 1
CAP_FOWNER = 3
CAP_FSETID = 4
CAP_KILL = 5
CAP_SETGID = 6
CAP_SETUID = 7
CAP_SETPCAP = 8
CAP_NET_BIND_SERVICE = 10
CAP_SYS_CHROOT = 18
CAP_SYS_PTRACE = 19
CAP_SYS_ADMIN = 21
CAP_SYS_RESOURCE = 24
CAP_AUDIT_WRITE = 29
CAP_SETFCAP = 31

# `signal.signal` goes through enum, which would unshare 40 pages in every guest.
set_signal_handler = _signal.signal
SIG_DFL = _signal.SIG_DFL

_UNUSED_ARGUMENTS = (None,) * 5


def syscall(name: str, *arguments: object, cookie: int = 0) -> int:
    """`cookie` goes in the sixth register, where the seccomp filter looks for the guest's own calls."""
    registers = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = libc.syscall(
        NUMBERS[name], *registers, *_UNUSED_ARGUMENTS[len(arguments) :], ctypes.c_ulong(cookie)
    )
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), name)
    return result


def clone3(flags: int, cgroup: int | None = None, cookie: int = 0) -> int:
    """Like fork, for a process with one thread. Being born in a cgroup avoids the stall of moving there."""
    if cgroup is not None:
        flags |= CLONE_INTO_CGROUP
    arguments = struct.pack("11Q", flags, 0, 0, 0, SIGCHLD, 0, 0, 0, 0, 0, cgroup or 0)
    return syscall("clone3", arguments, len(arguments), cookie=cookie)


def openat2(
    directory: int, path: str | bytes, flags: int, resolve: int, cookie: int = 0, mode: int = 0
) -> int:
    how = struct.pack("3Q", flags | os.O_CLOEXEC, mode, resolve)
    return syscall("openat2", directory, os.fsencode(path), how, len(how), cookie=cookie)


def capset(capabilities: int, inheritable: int = 0) -> None:
    low, high = capabilities & 0xFFFFFFFF, capabilities >> 32
    sets = struct.pack("6I", low, low, inheritable & 0xFFFFFFFF, high, high, inheritable >> 32)
    syscall("capset", struct.pack("Ii", 0x20080522, 0), sets)


def bound_capabilities(kept: int, last: int) -> None:
    """No program that is run from here on gets any but those `kept`, even as root."""
    for number in range(last + 1):
        if not kept >> number & 1:
            syscall("prctl", PR_CAPBSET_DROP, number)


def memfd_create() -> int:
    """`os` lacks this and the pidfd calls where Python was built for an old libc, as conda's is."""
    return syscall("memfd_create", b"crannog", MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return syscall("pidfd_open", pid, 0)


def close_all_except(*kept: int) -> None:
    first = 3
    for descriptor in (*sorted(kept), 0x7FFFFFFF):
        if descriptor > first:
            syscall("close_range", first, descriptor - 1, 0)
        first = max(first, descriptor + 1)


def read_file(path: str, directory: int | None = None) -> str:
    """For the small files of /proc, /sys and /etc. It never waits on a pipe put in their place."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
    try:
        content = b""
        while len(content) < 1 << 22 and (piece := os.read(descriptor, 1 << 14)):
            content += piece
        return os.fsdecode(content)
    finally:
        os.close(descriptor)


def write_file(path: str, text: str, directory: int | None = None) -> None:
    """For the control files of /proc and /sys, which take one write."""
    descriptor = os.open(path, os.O_WRONLY, dir_fd=directory)
    try:
        os.write(descriptor, text.encode())
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def process_status(pid: int) -> list[str]:
    """The fields of /proc/PID/stat, numbered from zero at the state."""
    return read_file(f"/proc/{pid}/stat").rpartition(") ")[2].split()


def last_capability() -> int:
    return int(read_file("/proc/sys/kernel/cap_last_cap"))


def boot_id() -> str:
    return read_file("/proc/sys/kernel/random/boot_id").strip()


def birth_of(pid: int) -> str:
    """With the pid, this names one process for all time."""
    return f"{boot_id()}/{process_status(pid)[19]}"


def read_counters(text: str) -> dict[str, int]:
    """The `name value` lines of a cgroup or /proc file."""
    rows = (line.split() for line in text.splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}
