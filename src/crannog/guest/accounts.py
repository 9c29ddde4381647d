"""Users of the sandbox, read from its own files: NSS would load the image's libraries into the guest."""

from __future__ import annotations

from crannog.guest.linux import read_file
from crannog.model.errors import InvalidRequestError, UnsupportedError

DEFAULT_UID = 1000
ID_COUNT = 65536


class Account:
    def __init__(self, name: str, uid: int, gid: int, home: str, shell: str) -> None:
        self.name, self.uid, self.gid, self.home, self.shell = name, uid, gid, home, shell
        self.groups = [
            int(row[2]) for row in _rows("/etc/group", 4) if _is_id(row[2]) and name in row[3].split(",")
        ]

    @property
    def identity(self) -> tuple[int, int, list[int]]:
        return self.uid, self.gid, self.groups


def find_account(user: str | None, *, many_ids: bool) -> Account:
    """`user` is a name or a number, and `:GROUP` takes the place of its groups. None is the default user."""
    user = user or str(DEFAULT_UID)
    name, _, group = user.partition(":")
    account = _look_up(name or "root")
    if group:
        account.gid, account.groups = _look_up_group(group), []
    if not many_ids and (account.uid != DEFAULT_UID or (group and account.gid != DEFAULT_UID)):
        raise UnsupportedError(
            f"Nothing can run as {user}: this host gives sandboxes one user only.",
            "`crannog diagnose` says how to get more.",
        )
    return account


def names_by_id(path: str, width: int) -> dict[int, str]:
    return {int(row[2]): row[0] for row in reversed(_rows(path, width)) if _is_id(row[2])}


def _look_up(user: str) -> Account:
    for name, _, uid, gid, _, home, shell in _rows("/etc/passwd", 7):
        if user in (name, uid) and _is_id(uid) and _is_id(gid):
            return Account(name, int(uid), int(gid), home, shell)
    if user == "root":
        return Account(user, 0, 0, "/root", "/bin/sh")
    if _is_id(user):
        return Account(user, int(user), int(user), "/", "/bin/sh")
    raise InvalidRequestError(f"The sandbox has no user {user!r}.")


def _look_up_group(group: str) -> int:
    for name, _, gid, _ in _rows("/etc/group", 4):
        if name == group and _is_id(gid):
            return int(gid)
    if group == "root" or _is_id(group):
        return 0 if group == "root" else int(group)
    raise InvalidRequestError(f"The sandbox has no group {group!r}.")


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= 5 and int(text) < ID_COUNT


def _rows(path: str, width: int) -> list[list[str]]:
    try:
        lines = read_file(path).replace("\0", "").splitlines()
    except OSError:
        return []
    return [row for row in (line.split(":") for line in lines) if len(row) == width]
