"""Extended attributes and exact times in a snapshot's tar stream, in the PAX headers that GNU tar uses."""

from __future__ import annotations

import errno
import os
import struct
import tarfile

from crannog.model.errors import CrannogError
from crannog.model.unpack import MAX_DEPTH

_MAX_HOLES = 16 << 30
_PREFIX = "SCHILY.xattr."
_CAPABILITY = "security.capability"
KEPT_ATTRIBUTES = ("user.", "system.posix_acl_", _CAPABILITY)
_CAPABILITY_WITH_ROOT = 0x03000000


def read_attributes(path: str, kept: tuple[str, ...] = KEPT_ATTRIBUTES) -> dict[str, bytes]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return {}
    return {name: os.getxattr(path, name, follow_symlinks=False) for name in names if name.startswith(kept)}


def record_attributes(entry: tarfile.TarInfo, status: os.stat_result) -> None:
    headers = {_PREFIX + name: os.fsdecode(value) for name, value in read_attributes(entry.name).items()}
    entry.pax_headers = headers | {"mtime": "{}.{:09}".format(*divmod(max(status.st_mtime_ns, 0), 10**9))}


def record_for_export(entry: tarfile.TarInfo, status: os.stat_result) -> None:
    record_attributes(entry, status)
    if entry.name.count("/") > MAX_DEPTH:
        raise CrannogError(f"A directory is nested more than {MAX_DEPTH} deep, and could not be imported.")
    if entry.size - status.st_blocks * 512 > _MAX_HOLES:
        raise CrannogError(
            f"{entry.name[1:]} has over {_MAX_HOLES >> 30} GB of holes, which a tar would fill."
        )


def restore_attributes(descriptor: int, entry: tarfile.TarInfo, root_id: int) -> None:
    """The file may come from anyone, so it cannot set what the overlay or the host would act on."""
    for key, text in entry.pax_headers.items():
        name, value = key.removeprefix(_PREFIX), os.fsencode(text)
        if (
            not key.startswith(_PREFIX)
            or not name.startswith(KEPT_ATTRIBUTES)
            or name.startswith("user.overlay.")
        ):
            continue
        if name == _CAPABILITY:  # Bound to the sandboxes' root, they mean nothing on the host.
            flags, *sets = struct.unpack("<5I", value[:20].ljust(20, b"\0"))
            value = struct.pack("<6I", _CAPABILITY_WITH_ROOT | flags & 1, *sets, root_id)
        os.setxattr(descriptor, name, value)
    seconds, _, fraction = entry.pax_headers.get("mtime", "").partition(".")
    if seconds.isdigit() and len(fraction) == 9 and fraction.isdigit():
        os.utime(descriptor, ns=(int(seconds + fraction),) * 2)
