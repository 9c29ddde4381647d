"""Answers the system calls that seccomp cannot judge from their numbers alone.

A chmod that sets a set-id bit is carried out here, and loses the bit on a host directory.
A fallocate is refused if it would take more disk than a watchdog could defend.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import stat
import struct
import time

from crannog.guest import linux

SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
SECCOMP_IOCTL_NOTIF_ID_VALID = 0x40082102
SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1

_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_SET_ID = stat.S_ISUID | stat.S_ISGID
_GRANT_SECONDS = 0.25


class Supervisor:
    def __init__(self, listener: int, names: dict[int, str], cookie: int, disk: int, reserve: int) -> None:
        self._listener = listener
        self._names = names
        self._cookie = cookie
        self._disk = disk
        self._reserve = reserve
        self._own_device = os.stat("/").st_dev
        self._granted = 0
        self._granted_at = 0.0

    def answer(self, _events: int) -> None:
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self._listener, SECCOMP_IOCTL_NOTIF_RECV, notification)
        except (FileNotFoundError, InterruptedError):  # The caller was killed, or epoll will tell again.
            return
        ticket, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
        name, failure, flags = self._names[number], 0, 0
        try:
            if name == "fallocate":
                self._check_room(pid, _as_int(arguments[0]), arguments[3])
                flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE  # Safe: the length is in a register.
            else:
                self._chmod(ticket, pid, name, arguments)
        except OSError as error:
            failure = error.errno or errno.EPERM
        except (OverflowError, ValueError):
            failure = errno.EFAULT
        with contextlib.suppress(FileNotFoundError):
            self._ask(SECCOMP_IOCTL_NOTIF_SEND, struct.pack("QqiI", ticket, 0, -failure, flags))

    def _ask(self, request: int, argument: bytes) -> None:
        """Python does not repeat an ioctl that a signal has cut short, and the caller would wait for ever."""
        while True:
            with contextlib.suppress(InterruptedError):
                fcntl.ioctl(self._listener, request, argument)
                return

    def _check_room(self, pid: int, descriptor: int, length: int) -> None:
        if time.monotonic() - self._granted_at > _GRANT_SECONDS:
            self._granted, self._granted_at = 0, time.monotonic()
        # Calls granted a moment ago may not show in the free space yet.
        wanted = self._granted + length
        own = os.statvfs("/")
        free = own.f_bavail * own.f_frsize
        with contextlib.suppress(OSError):
            other = os.statvfs(f"/proc/{pid}/fd/{descriptor}")
            if other.f_blocks > 0 and not os.readlink(f"/proc/{pid}/fd/{descriptor}").startswith("/dev/shm/"):
                free = min(free, other.f_bavail * other.f_frsize)
        if length > self._disk or wanted > free - self._reserve:
            raise OSError(errno.ENOSPC, "")
        self._granted = wanted

    def _chmod(self, ticket: int, pid: int, name: str, arguments: list[int]) -> None:
        """The caller's path is resolved once, here, so it cannot be swapped after the check."""
        fields = dict(line.partition(":")[::2] for line in linux.read_file(f"/proc/{pid}/status").split("\n"))
        uid = int(fields["Uid"].split()[3])
        groups = [int(gid) for gid in (fields["Gid"].split()[3], *fields["Groups"].split())]
        if name == "fchmod":
            target, mode = _open_descriptor(pid, _as_int(arguments[0])), arguments[1]
        else:
            directory, address, mode, flags = (
                [linux.AT_FDCWD, *arguments[:3]] if name == "chmod" else arguments[:4]
            )
            flags = flags if name == "fchmodat2" else 0
            target = _open_path(pid, uid, groups, _as_int(directory), address, flags, self._cookie)
        try:
            # If a signal has ended the call, what was read may be other bytes, or another process's.
            self._ask(SECCOMP_IOCTL_NOTIF_ID_VALID, struct.pack("Q", ticket))
            status = os.fstat(target)
            if not int(fields["CapEff"], 16) & 1 << linux.CAP_FOWNER:
                if uid != status.st_uid:
                    raise OSError(errno.EPERM, "")
                if status.st_gid not in groups:
                    mode &= ~stat.S_ISGID
            if status.st_dev != self._own_device:
                mode &= ~_SET_ID
            path = f"/proc/self/fd/{target}".encode()
            linux.syscall("fchmodat", linux.AT_FDCWD, path, mode & 0o7777, cookie=self._cookie)
        finally:
            os.close(target)


def _as_int(register: int) -> int:
    return (register + (1 << 31)) % (1 << 32) - (1 << 31)


def _open_descriptor(pid: int, descriptor: int) -> int:
    return os.open(
        f"/proc/{pid}/cwd" if descriptor == linux.AT_FDCWD else f"/proc/{pid}/fd/{descriptor}", os.O_PATH
    )


def _open_path(
    pid: int, uid: int, groups: list[int], directory: int, address: int, flags: int, cookie: int
) -> int:
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        path = os.pread(memory.fileno(), 4096, address).partition(b"\0")[0]
    if not path and flags & linux.AT_EMPTY_PATH:
        return _open_descriptor(pid, directory)
    if own := re.fullmatch(rb"/proc/self/fd/(\d+)", path):  # How libc spells lchmod.
        return _open_descriptor(pid, int(own[1]))
    absolute = path.startswith(b"/")
    start = os.open(f"/proc/{pid}/root", os.O_PATH) if absolute else _open_descriptor(pid, directory)
    _walk_as(uid, groups)
    try:
        resolve = linux.RESOLVE_NO_MAGICLINKS | (linux.RESOLVE_IN_ROOT if absolute else 0)
        follow = os.O_NOFOLLOW if flags & linux.AT_SYMLINK_NOFOLLOW else 0
        return linux.openat2(start, path, os.O_PATH | follow, resolve, cookie)
    finally:
        _walk_as(os.geteuid(), [os.getegid()])
        os.close(start)


def _walk_as(uid: int, groups: list[int]) -> None:
    """Whether a directory may be entered or a link followed depends on who does it."""
    with contextlib.suppress(PermissionError):  # With one id, the guest has the caller's groups already.
        os.setgroups(groups[1:])
    linux.syscall("setfsgid", groups[0])
    linux.syscall("setfsuid", uid)
    linux.syscall("prctl", linux.PR_SET_DUMPABLE, 0)
