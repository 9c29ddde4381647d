"""Which ids of the host a sandbox's users are. The choice is recorded, since files keep their owners.

Crannog's privileged helpers always see sandbox id N as BASE + N. For root that is the host's own
number. For an ordinary user it is a number in a user namespace, where the default user stands for
the caller and the others for subordinate ids. Id 0 is left out of that namespace, so that no
sandbox ever owns what the kernel gives to a namespace's root.
"""

import contextlib
import os
import pwd
import shutil
from pathlib import Path
from typing import Any

import msgspec

from crannog.guest.accounts import DEFAULT_UID, ID_COUNT
from crannog.model.errors import UnsupportedError
from crannog.model.rootfs import Sharer

# Above every range that useradd and systemd hand out.
BASE = 1_900_000_000

_LASTING = ("sandboxes/sb-*", "layers/snap-*", "layers/oci-*")

SUBORDINATE_FIX = (
    "Install the uidmap package and run `sudo usermod --add-subuids 100000-165535 "
    "--add-subgids 100000-165535 $USER` if you have no range yet; then remove all sandboxes, snapshots "
    "and images, and run `crannog daemon stop`."
)


class Ids(msgspec.Struct, frozen=True):
    uid: int
    gid: int
    first_subuid: int | None = None
    first_subgid: int | None = None

    @property
    def is_root(self) -> bool:
        return self.uid == 0

    @property
    def many(self) -> bool:
        return self.is_root or self.first_subuid is not None

    def outside(self, inner: int) -> int:
        """A sandbox's id, as the helpers see it."""
        return BASE + (inner if self.many else DEFAULT_UID)

    def sandbox_map(self) -> str:
        if not self.many:
            return f"{DEFAULT_UID} {BASE + DEFAULT_UID} 1"
        # Each line must lie within one line of the namespace above.
        return "\n".join(f"{first} {BASE + first} {count}" for first, count in _RANGES)

    def launcher_maps(self) -> dict[str, Any] | None:
        if self.is_root:
            return None
        helpers = [shutil.which(name) or name for name in ("newuidmap", "newgidmap")] if self.many else []
        maps = {"uid": _ranges(self.uid, self.first_subuid), "gid": _ranges(self.gid, self.first_subgid)}
        return {"helpers": helpers, **maps}

    def idmaps_for(self, directory: os.stat_result, sharer: Sharer) -> list[str] | None:
        """As root, a mount shows the directory's owner as `sharer`, and others as they are."""
        if not self.is_root:
            return None
        return [
            "\n".join(
                f"{owner if first == shown else BASE + first} {BASE + first} {count}"
                for first, count in _split_at(shown)
                if count
            )
            for owner, shown in zip((directory.st_uid, directory.st_gid), sharer, strict=True)
        ]


def _split_at(number: int) -> tuple[tuple[int, int], ...]:
    return (0, number), (number, 1), (number + 1, ID_COUNT - number - 1)


_RANGES = _split_at(DEFAULT_UID)


def _ranges(own: int, subordinate: int | None) -> list[str]:
    numbers = [BASE + DEFAULT_UID, own, 1]
    if subordinate is not None:
        for first, count in (_RANGES[0], _RANGES[2]):
            numbers += [BASE + first, subordinate + first, count]
    return [str(number) for number in numbers]


def available_ids() -> Ids:
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0:
        mapped = [
            [int(field) for field in line.split()]
            for line in Path("/proc/self/uid_map").read_text().splitlines()
        ]
        if not any(first <= BASE and first + count >= BASE + ID_COUNT for first, _, count in mapped):
            raise UnsupportedError(
                "This root lives in a user namespace that has no ids to spare for sandboxes.",
                "Run Crannog as an ordinary user.",
            )
        return Ids(0, 0)
    subuid, subgid = (_first_subordinate(Path(path), uid) for path in ("/etc/subuid", "/etc/subgid"))
    if subuid is None or subgid is None or not (shutil.which("newuidmap") and shutil.which("newgidmap")):
        return Ids(uid, gid)
    return Ids(uid, gid, subuid, subgid)


def recorded_ids(home: Path) -> Ids:
    """The recorded choice holds for as long as any sandbox, snapshot or stored image has files."""
    record, available = home / "ids.json", available_ids()
    if not (record.exists() and any(path for pattern in _LASTING for path in home.glob(pattern))):
        if not record.exists() or record.read_bytes() != msgspec.json.encode(available):
            record.write_bytes(msgspec.json.encode(available))
        return available
    recorded = msgspec.json.decode(record.read_bytes(), type=Ids)
    if recorded.uid != available.uid or (recorded.many and recorded != available):
        raise UnsupportedError(
            f"The sandboxes in {home} belong to {recorded}, but this user now has {available}.",
            "Restore those ids, or set CRANNOG_HOME to another directory.",
        )
    return recorded


def _first_subordinate(table: Path, uid: int) -> int | None:
    names = {str(uid)}
    with contextlib.suppress(KeyError):
        names.add(pwd.getpwuid(uid).pw_name)
    for line in table.read_text().splitlines() if table.exists() else []:
        name, _, numbers = line.strip().partition(":")
        first, _, count = numbers.partition(":")
        if name in names and first.isdigit() and count.isdigit() and int(count) >= ID_COUNT:
            return int(first)
    return None
