"""Runs a program with power over sandboxes' files, and with none of the caller's environment.

Root has that power already. An ordinary user gets it in a new user namespace, where the
capabilities are made ambient so that they last through exec.
"""

from __future__ import annotations

import json
import os
import signal
import sys

from crannog.guest import linux, overlay
from crannog.providers.native import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.model.wire import Json

REFUSED = 77


def keep_capabilities() -> None:
    last = linux.last_capability()
    everything = (1 << last + 1) - 1
    linux.capset(everything, inheritable=everything)
    for number in range(last + 1):
        linux.syscall("prctl", linux.PR_CAP_AMBIENT, linux.PR_CAP_AMBIENT_RAISE, number)


def _enter_namespace(maps: Json) -> None:
    if not maps["helpers"]:
        linux.syscall("unshare", linux.CLONE_NEWUSER)
        linux.write_file("/proc/self/setgroups", "deny")
        linux.write_file("/proc/self/uid_map", " ".join(maps["uid"]))
        linux.write_file("/proc/self/gid_map", " ".join(maps["gid"]))
        return
    # The setuid helpers must run outside the namespace, so they are forked before it is made.
    reading, writing = os.pipe()
    target = str(os.getpid())
    helpers = []
    for program, ranges in zip(maps["helpers"], (maps["uid"], maps["gid"]), strict=True):
        helpers.append(os.fork())
        if helpers[-1] == 0:
            os.close(writing)
            if os.read(reading, 1):
                os.execv(program, [program, target, *ranges])
            os._exit(1)
    linux.syscall("unshare", linux.CLONE_NEWUSER)
    os.write(writing, b"!!")
    if any([os.waitpid(pid, 0)[1] for pid in helpers]):  # noqa: C419  Both must be waited for.
        raise OSError(0, "newuidmap or newgidmap failed")


def _read_only_interpreter() -> int:
    """A workload starts as a fork of this program, so /proc/self/exe would lead it to the host's file.

    The file is opened through a read-only mount in a namespace apart, where it has its usual path,
    since the loader may look for libpython beside it.
    """
    real = os.path.realpath(sys.executable)
    pid = os.fork()
    if pid == 0:
        try:
            linux.syscall("unshare", linux.CLONE_NEWNS)
            overlay.make_mounts_private()
            mounts.Root("/").guard(real, read_only=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        finally:
            os._exit(1)
    if not os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
        print("mount: not permitted", file=sys.stderr)
        sys.exit(REFUSED)
    try:
        os.set_inheritable(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY), True)
        return os.open(f"/proc/{pid}/root{real}", os.O_PATH)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def main(arguments: list[str]) -> None:
    maps, environment, argv = json.loads(arguments[0]), json.loads(arguments[1]), arguments[2:]
    if maps:
        try:
            _enter_namespace(maps)
            keep_capabilities()
        except OSError as error:
            print(f"{error.filename or 'id map'}: {error.strerror}", file=sys.stderr)
            sys.exit(REFUSED)
    if argv[0] == sys.executable:
        os.execve(_read_only_interpreter(), argv, environment)
    os.execvpe(argv[0], argv, environment)
