"""A file's extended attributes and ACLs, as one text. Capabilities are left out, as set-id bits are."""

from __future__ import annotations

import contextlib
import errno
import json
import os

from crannog.model.attributes import read_attributes

_ACCESS_LIST = "system.posix_acl_access"
_KEPT = ("user.", "system.posix_acl_")


def attributes_of(path: str) -> str:
    found = read_attributes(path, _KEPT)
    return json.dumps({name: found[name].hex() for name in sorted(found)}) if found else ""


def give_attributes(descriptor: int, text: str) -> bool:
    """False if its ACL was refused, as it is when it names a user whom an ordinary user's job cannot."""
    wanted: dict[str, str] = json.loads(text or "{}")
    for name in _names(descriptor):  # A new file inherits an ACL from its directory.
        if name.startswith(_KEPT) and name not in wanted:
            os.removexattr(descriptor, name)
    is_whole = True
    for name, value in wanted.items():
        try:
            os.setxattr(descriptor, name, bytes.fromhex(value))
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EPERM, errno.EOPNOTSUPP):
                raise
            is_whole &= name != _ACCESS_LIST
    return is_whole


def _names(descriptor: int) -> list[str]:
    with contextlib.suppress(OSError):  # Some disks have none.
        return os.listxattr(descriptor)
    return []
