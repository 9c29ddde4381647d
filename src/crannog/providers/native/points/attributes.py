"""A file's `user.*` attributes and POSIX ACLs, as one text. Capabilities are left out, as set-id bits are."""

from __future__ import annotations

import errno
import json
import os

_ACCESS = "system.posix_acl_access"
_ACLS = (_ACCESS, "system.posix_acl_default")
_LEFT_OUT = "?"  # The name that stands for `user.*` attributes of which there were too many.
_MAX_BYTES = 128 << 10
_REFUSALS = (errno.EINVAL, errno.EPERM, errno.EOPNOTSUPP)


def attributes_of(file: str | int) -> str:
    return json.dumps(found) if (found := _read(file)) else ""


def has_acl(text: str | None) -> bool:
    return _ACCESS in json.loads(text or "{}")


def give_attributes(descriptor: int, text: str, mode: int) -> None:
    """It raises if any is not as it was. An ordinary user's job cannot set an ACL that names other users."""
    wanted: dict[str, str] = json.loads(text or "{}")
    present, names = _read(descriptor), _names(descriptor)
    # First, or they could take the room of the right ones. A new file inherits an ACL from its directory.
    for name in present.keys() - {_LEFT_OUT} if names is None else names:
        if name not in wanted or (name not in _ACLS and present.get(name) != wanted[name]):
            os.removexattr(descriptor, name)
    refusal = OSError(errno.E2BIG, "there are too many") if names is None or _LEFT_OUT in wanted else None
    for name in sorted(wanted.keys() - {_LEFT_OUT}):
        try:
            os.setxattr(descriptor, name, bytes.fromhex(wanted[name]))
        except OSError as error:
            if name == _ACCESS and name in present:
                os.fchmod(descriptor, mode)  # The mode is a part of the ACL, which may be right as it is.
            if (found := _read(descriptor).get(name)) != wanted[name]:
                refusal = error
                if found is not None:
                    os.removexattr(descriptor, name)
    if refusal:
        raise refusal


def _names(file: str | int) -> list[str] | None:
    """None if Linux cannot list so many."""
    try:
        names = os.listxattr(file, follow_symlinks=isinstance(file, int))
    except OSError as error:
        if error.errno not in (errno.E2BIG, *_REFUSALS):
            raise
        return None if error.errno == errno.E2BIG else []
    return sorted(name for name in names if name.startswith("user.") or name in _ACLS)


def _read(file: str | int) -> dict[str, str]:
    names = _names(file)
    if names is not None and (found := _values(file, names)) is not None:
        return found
    return (_values(file, list(_ACLS)) or {}) | {_LEFT_OUT: ""}


def _values(file: str | int, names: list[str]) -> dict[str, str] | None:
    found, size = {}, 0
    for name in names:
        try:
            value = os.getxattr(file, name, follow_symlinks=isinstance(file, int))
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
                raise
            continue
        if (size := size + len(value)) > _MAX_BYTES:
            return None
        found[name] = value.hex()
    return found
