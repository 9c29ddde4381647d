"""A file's extended attributes and ACLs, as one text. Capabilities are left out, as set-id bits are."""

from __future__ import annotations

import errno
import json
import os
import stat

TOO_MUCH = "?"  # In place of attributes that cannot all be listed or held.

_ACCESS_LISTS = ("system.posix_acl_access", "system.posix_acl_default")
_REFUSALS = (errno.EINVAL, errno.EPERM, errno.EOPNOTSUPP)


def attributes_of(file: str | int) -> str:
    if (found := _read(file)) is None:
        return TOO_MUCH
    return json.dumps(found) if found else ""


def give_attributes(descriptor: int, text: str, mode: int) -> bool:
    """False if it is left without an ACL that it had. An ordinary user's job cannot name other users."""
    wanted: dict[str, str] = json.loads(text) if text not in ("", TOO_MUCH) else {}
    present = _read(descriptor)
    # A new file inherits an ACL from its directory.
    for name in (set(_ACCESS_LISTS) if present is None else present.keys()) - wanted.keys():
        _remove(descriptor, name)
    refused = [name for name in wanted if not _set(descriptor, name, wanted[name]) and name in _ACCESS_LISTS]
    if refused:
        os.fchmod(
            descriptor, stat.S_IMODE(mode)
        )  # The mode is a part of the ACL, which may be right as it is.
        present = _read(descriptor) or {}
        refused = [name for name in refused if present.get(name) != wanted[name]]
    for name in refused:
        _remove(descriptor, name)
    return not refused and text != TOO_MUCH


def _read(file: str | int) -> dict[str, str] | None:
    is_open, found = isinstance(file, int), {}
    try:
        names = os.listxattr(file, follow_symlinks=is_open)
    except OSError as error:
        if error.errno not in (errno.E2BIG, errno.EOPNOTSUPP):
            raise
        return None if error.errno == errno.E2BIG else {}
    for name in sorted(names):
        if name.startswith("user.") or name in _ACCESS_LISTS:
            try:
                found[name] = os.getxattr(file, name, follow_symlinks=is_open).hex()
            except OSError as error:
                if error.errno != errno.ENODATA:  # It was removed just now.
                    raise
    return found


def _set(descriptor: int, name: str, value: str) -> bool:
    try:
        os.setxattr(descriptor, name, bytes.fromhex(value))
    except OSError as error:
        if error.errno not in _REFUSALS:
            raise
        return False
    return True


def _remove(descriptor: int, name: str) -> None:
    try:
        os.removexattr(descriptor, name)
    except OSError as error:
        if error.errno not in (*_REFUSALS, errno.EACCES, errno.ENODATA):
            raise
