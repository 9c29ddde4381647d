"""The host's runsc, and the flags that make each of its releases behave alike."""

import functools
import os
import re
import shutil
import subprocess
from typing import NamedTuple

from crannog.model.errors import UnsupportedError

# The cell has the cgroups and serves the files. Raw sockets are for the guest's iptables: workloads get none.
_FLAGS = (
    "--network=none",
    "--ignore-cgroups",
    "--overlay2=none",
    "--net-raw",
    "--file-access-mounts=exclusive",
)
_WHERE_KNOWN = (
    "--directfs=false",  # gVisor's kernel opens no file of the host's itself.
    "--gofer-network-namespace=new",
    "--host-settings=ignore",
)
_OLDEST = 20221219
# The first release that can save each. Meeting one, an earlier release ends the sandbox.
_SAVED_SINCE = {"polled_sockets": 20230508, "deleted_files": 20250304}


class Runsc(NamedTuple):
    path: str
    release: str
    flags: tuple[str, ...]
    save_flags: tuple[str, ...]
    cannot_save: tuple[str, ...]
    sidecars: str | None  # The programs that later releases keep beside it.


def find() -> str | None:
    path = shutil.which("runsc")
    return path and os.path.realpath(path)


def describe(path: str) -> Runsc:
    status = os.stat(path)
    return _ask(path, status.st_ino, status.st_mtime_ns)


@functools.lru_cache(1)
def _ask(path: str, *_version: int) -> Runsc:
    def said(*arguments: str) -> str:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([path, *arguments], env={}, timeout=60, **pipes).stdout.decode(errors="replace")  # type: ignore[call-overload, no-any-return]

    release, known = said("--version").partition("\n")[0].removeprefix("runsc version "), said("flags")
    date = int(found[0]) if (found := re.search(r"20\d{6}", release)) else None
    if date and date < _OLDEST:
        raise UnsupportedError(f"runsc {release} is too old.", f"Install release {_OLDEST} or a later one.")
    flags = (*_FLAGS, *(flag for flag in _WHERE_KNOWN if f"{flag[1:].partition('=')[0]}" in known))
    save_flags = ("--compression=none",) if "-compression" in said("help", "checkpoint") else ()
    sidecars = f"{os.path.dirname(path)}/gvisor-bin"
    cannot_save = tuple(name for name, since in _SAVED_SINCE.items() if (date or _OLDEST) < since)
    return Runsc(path, release, flags, save_flags, cannot_save, sidecars if os.path.isdir(sidecars) else None)
