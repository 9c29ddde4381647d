"""A hard disk limit, where root has a file system that enforces project quotas (XFS, ext4)."""

import ctypes
import fcntl
import os
import struct
from pathlib import Path

from crannog.guest import linux

FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR = 0x801C581F, 0x401C5820
FS_XFLAG_PROJINHERIT = 0x200
Q_SETQUOTA, Q_XGETQSTAT, PRJQUOTA = 0x800008, 0x5805, 2
FS_QUOTA_PDQ_ENFD = 0x20
QIF_LIMITS = 0x1 | 0x4

_BYTES_PER_FILE = 4096
_ABOVE_ADMINISTRATORS = 1 << 30


def _quotactl(descriptor: int, command: int, project: int, data: object) -> None:
    linux.syscall("quotactl_fd", descriptor, command << 8 | PRJQUOTA, project, data)


def enforces_quotas(directory: Path) -> bool:
    if os.geteuid():
        return False
    state = ctypes.create_string_buffer(256)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        _quotactl(descriptor, Q_XGETQSTAT, 0, state)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return bool(struct.unpack_from("xxH", state)[0] & FS_QUOTA_PDQ_ENFD)


def set_quota(directory: Path, limit: int) -> None:
    """Covers what is made in `directory` from now on. A limit of 0 lifts it."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        project = _ABOVE_ADMINISTRATORS | os.fstat(descriptor).st_ino % _ABOVE_ADMINISTRATORS
        attributes = bytearray(fcntl.ioctl(descriptor, FS_IOC_FSGETXATTR, bytes(28)))
        struct.pack_into("I", attributes, 0, struct.unpack_from("I", attributes)[0] | FS_XFLAG_PROJINHERIT)
        struct.pack_into("I", attributes, 12, project)
        fcntl.ioctl(descriptor, FS_IOC_FSSETXATTR, bytes(attributes))
        limits = struct.pack("8QI4x", limit >> 10, 0, 0, limit // _BYTES_PER_FILE, 0, 0, 0, 0, QIF_LIMITS)
        _quotactl(descriptor, Q_SETQUOTA, project, limits)
    finally:
        os.close(descriptor)
