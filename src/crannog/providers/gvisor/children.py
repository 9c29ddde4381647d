"""Starts commands without forking the guest. Here a fork costs a slow fault for each page in use."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal

from crannog.guest import linux
from crannog.guest.accounts import Account
from crannog.guest.children import Children
from crannog.guest.confinement import Confinement
from crannog.guest.launch import places_of
from crannog.guest.syscall_numbers import MACHINE
from crannog.providers.gvisor.door import KIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_AT_NO_AUTOMOUNT = 0x800
_SHIM = f"{KIT}/statx.so"
_NO_TAG = (1 << 64) - 1
# Naming them all spares the C library a call to ask about each.
_SIGNALS = [*range(1, 32), *range(signal.SIGRTMIN, signal.NSIG)]


class SpawningChildren(Children):
    def run(self, account: Account, job: str, arguments: Any, descriptors: list[int]) -> int:
        """A forked child takes what needs more than a spawn can do, and says why a command cannot start."""
        if job == "command" and _refuses_automount_flag():
            env = arguments[1]
            if _SHIM not in (preloaded := env.get("LD_PRELOAD", "")):
                env["LD_PRELOAD"] = f"{preloaded} {_SHIM}".lstrip()
        if job == "command" and len(descriptors) == 3 and not arguments[-1]:
            with contextlib.suppress(OSError, ValueError, LookupError):
                return _spawn(self.confinement, account, descriptors, *arguments[:-1])
        return super().run(account, job, arguments, descriptors)

    def prepare(self) -> None:
        pass


@functools.cache
def _refuses_automount_flag() -> bool:
    try:
        linux.syscall("statx", linux.AT_FDCWD, b"/", _AT_NO_AUTOMOUNT, 0, ctypes.create_string_buffer(256))
    except OSError:
        return MACHINE == "x86_64"  # The shim is for no other.
    return False


def _spawn(
    confinement: Confinement,
    account: Account,
    streams: list[int],
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    tag: int,
) -> int:
    """The guest takes on, for a moment, all that the command is to inherit. No exec keeps a saved id."""
    try:
        confinement.take_tag(tag)
        os.setgroups([account.gid, *account.groups])
        os.setresgid(account.gid, account.gid, 0)
        os.setresuid(account.uid, account.uid, 0)
        os.chdir(cwd)
        program = next((path for path in places_of(argv[0], env) if os.access(path, os.X_OK)), "")
        actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
        return os.posix_spawn(program, argv, env, file_actions=actions, setsid=True, setsigdef=_SIGNALS)
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.chdir("/")
        confinement.take_tag(_NO_TAG)
