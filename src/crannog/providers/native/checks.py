"""What `diagnose` says about the native provider: how each limit is held here, and how to get better."""

import os
import re

from crannog.guest.syscall_numbers import MACHINE, MACHINES
from crannog.model.diagnosis import Check
from crannog.model.errors import UnsupportedError
from crannog.model.settings import Settings
from crannog.model.units import format_bytes
from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.ids import SUBORDINATE_FIX, Ids

_OLDEST_KERNEL = (5, 15)
_WITHOUT_CGROUP = {
    "cpu": "held to whole CPUs by affinity, with no fair share between sandboxes",
    "memory": "held by the watchdog, which stops a mistake but not hostile code",
    "pids": "held by RLIMIT_NPROC and the watchdog",
}
CGROUP_FIX = (
    "Run from a login session under systemd (`loginctl enable-linger` gives one), with "
    "`Delegate=cpu memory pids` for user@.service, or as root."
)


def require_supported_kernel() -> None:
    release = os.uname().release
    if MACHINE not in MACHINES:
        raise UnsupportedError(f"Sandboxes run on {' and '.join(MACHINES)}, not on {MACHINE}.")
    if tuple(int(number) for number in re.findall(r"\d+", release)[:2]) < _OLDEST_KERNEL:
        raise UnsupportedError(f"Linux {release} is too old for sandboxes.", "Upgrade to 5.15 or later.")


def check_host(
    ids: Ids, hierarchies: list[Hierarchy], hard_disk_limit: bool, settings: Settings
) -> list[Check]:
    checks = [Check("kernel", "ok", f"Linux {os.uname().release} on {MACHINE}"), _check_users(ids)]
    versions = {name: hierarchy.version for hierarchy in hierarchies for name in hierarchy.controllers}
    for name, fallback in _WITHOUT_CGROUP.items():
        if name in versions:
            checks.append(Check(f"{name} limit", "ok", f"hard, by cgroup v{versions[name]}"))
        else:
            checks.append(Check(f"{name} limit", "warning", fallback, CGROUP_FIX))
    if hard_disk_limit:
        return [*checks, Check("disk limit", "ok", "hard, by project quota")]
    detail = f"held by the watchdog, which also keeps {format_bytes(settings.disk_reserve)} free for the host"
    fix = "For a hard limit, run as root with CRANNOG_HOME on XFS or ext4 mounted with prjquota."
    return [*checks, Check("disk limit", "warning", detail, fix)]


def _check_users(ids: Ids) -> Check:
    if ids.is_root:
        return Check("users", "ok", "user namespaces work; a sandbox's users are a reserved range of ids")
    if ids.many:
        return Check(
            "users", "ok", "user namespaces work; a sandbox's users are you and your subordinate ids"
        )
    return Check("users", "warning", "a sandbox has one user only, so no root and no apt", SUBORDINATE_FIX)
