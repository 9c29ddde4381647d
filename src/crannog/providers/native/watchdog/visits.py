"""Work that the watchdog does from inside a sandbox's namespaces, each time in a child of its own."""

from __future__ import annotations

import contextlib
import fcntl
import os
import stat
import subprocess
import sys

from crannog.guest import linux
from crannog.providers.native.launcher import keep_capabilities
from crannog.providers.native.mounts import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from crannog.model.wire import Json

NS_GET_USERNS = 0xB701


def visit(job: Callable[[], list[int]]) -> int:
    """Returns a pipe that gives the job's result as text, or nothing if it failed."""
    reading, writing = os.pipe()
    try:
        pid = os.fork()
    except OSError:  # The host is out of processes for now.
        pid = -1
    if pid:
        os.close(writing)
        return reading
    try:
        os.write(writing, " ".join(map(str, job())).encode())
    except (OSError, StopIteration):
        pass  # The sandbox went away meanwhile.
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def measure(note: Json, pidfd: int, members: list[int]) -> list[int]:
    """Its bytes on disk, and in memfds.

    Runs as the sandbox's root, which can read all of its files and none of the host's.
    """
    os.chdir(note["directory"])
    mounted = (line.split() for line in linux.read_file(f"/proc/{note['pid']}/mountinfo").splitlines())
    root = note.get("root", "/")
    overlay = next(os.makedev(*map(int, fields[2].split(":"))) for fields in mounted if fields[4] == root)
    memfds = os.fstat(linux.memfd_create()).st_dev
    linux.syscall("setns", pidfd, linux.CLONE_NEWUSER)
    if note["many_ids"]:
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
    keep_capabilities()
    # du follows no link and copes with any depth. It complains of files that vanish, and goes on.
    command = ["du", "-skc", "upper", "output", "guest.log"]
    report = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
    unnamed = _unnamed_files(members)
    return [(int(report.split()[-2]) << 10) + unnamed.get(overlay, 0), unnamed.get(memfds, 0)]


def _unnamed_files(pids: list[int]) -> dict[int, int]:
    """For each device, the bytes in files that are open and have no name."""
    files = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for entry in os.scandir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                        files[status.st_dev, status.st_ino] = status.st_blocks * 512
    return {
        device: sum(size for key, size in files.items() if key[0] == device)
        for device in {key[0] for key in files}
    }


def guard_again(note: Json, targets: list[str]) -> list[int]:
    """Linux drops a mount when the host replaces the file beneath it, as Git does with its config."""
    namespace = os.open(f"/proc/{note['pid']}/ns/mnt", os.O_RDONLY)
    if os.geteuid():
        linux.syscall("setns", fcntl.ioctl(namespace, NS_GET_USERNS), linux.CLONE_NEWUSER)
    linux.syscall("setns", namespace, linux.CLONE_NEWNS)
    root = Root("/")
    for target in targets:
        with contextlib.suppress(FileNotFoundError):
            if not os.fstatvfs(root.open(target)).f_flag & os.ST_RDONLY:
                root.guard(target, read_only=True)
    return [len(targets)]
