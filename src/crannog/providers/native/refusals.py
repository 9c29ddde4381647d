"""Says why a host cannot isolate a sandbox, and how to fix it."""

import errno
import os
import sys
from pathlib import Path
from typing import Any

from crannog.model.errors import (
    CapacityError,
    CrannogError,
    DiskFullError,
    SandboxFailedError,
    UnsupportedError,
)

_HINTS = {
    "mount overlay": "Crannog needs the overlay module, and a CRANNOG_HOME on ext4, XFS or btrfs "
    "(not on NFS or on another overlay, as in a container without a volume).",
    "nftables": "Run `sudo modprobe -a nf_tables nft_chain_nat nft_redir`.",
    "mount proc": "A container that masks parts of /proc cannot hold sandboxes; run it privileged.",
    "mount_setattr": "As root, a host directory must be on a file system with idmapped mounts, "
    "such as ext4, XFS or btrfs. Run Crannog as an ordinary user, or copy it in with `crannog cp`.",
}


def _setting(path: str) -> str | None:
    return Path(path).read_text().strip() if os.path.exists(path) else None


def no_user_namespaces(cause: str) -> UnsupportedError:
    if _setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
        python = os.path.realpath(sys.executable)
        profile = f"abi <abi/4.0>, profile crannog {python} flags=(unconfined) {{ userns, }}"
        fix = (
            f"AppArmor withholds them. Run `echo '{profile}' | sudo tee /etc/apparmor.d/crannog "
            "&& sudo apparmor_parser -r /etc/apparmor.d/crannog`."
        )
    elif _setting("/proc/sys/kernel/unprivileged_userns_clone") == "0":
        fix = "Run `sudo sysctl kernel.unprivileged_userns_clone=1`."
    elif _setting("/proc/sys/user/max_user_namespaces") == "0":
        fix = "Run `sudo sysctl user.max_user_namespaces=65536`."
    else:
        fix = "In a container, run it privileged; otherwise check /etc/subuid and /etc/subgid."
    return UnsupportedError(f"This host does not let Crannog make user namespaces ({cause}).", fix)


def explain_failure(report: dict[str, Any]) -> CrannogError:
    """`report` names the step of a sandbox's start that failed, and its errno."""
    step, number = report["step"], report["errno"] or errno.EIO
    cause = f"{step}: {os.strerror(number)}"
    if step in ("clone3", "unshare", "mount", "uid_map") and number in (
        errno.EPERM,
        errno.EACCES,
        errno.ENOSYS,
    ):
        return no_user_namespaces(cause)
    if step in ("clone3", "unshare") or number in (errno.ENOMEM, errno.EMFILE, errno.ENFILE):
        return CapacityError(f"The host has no room for another sandbox ({cause}).", "Remove or stop some.")
    if number in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError(f"The disk is full ({cause}).", "Free some space.")
    if number == errno.ELOOP:
        return SandboxFailedError(f"Nothing can be mounted at {step}: a symbolic link is in the way.")
    if step in _HINTS:
        return UnsupportedError(f"This host cannot start the sandbox ({cause}).", _HINTS[step])
    return SandboxFailedError(f"The sandbox did not start ({cause}).", "Run `crannog diagnose`.")
