"""Operations on all of the sandbox's processes at once."""

from __future__ import annotations

import contextlib
import os
import signal

from crannog.guest import linux
from crannog.guest.confinement import Confinement

_REFERENCE = "ref: refs/heads/"


def statuses() -> dict[int, list[str]]:
    """The fields of each workload's /proc/PID/stat, from the state on."""
    found = {}
    for pid in linux.all_pids():
        if pid != 1:
            with contextlib.suppress(OSError):
                found[pid] = linux.process_status(pid)
    return found


def cpu_ticks() -> int:
    """What workloads have used, the ended ones too."""
    return sum(map(int, linux.process_status(1)[13:15])) + sum(
        sum(map(int, fields[11:15])) for fields in statuses().values()
    )


def signal_all(number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, number)


def git_branch(confinement: Confinement) -> str | None:
    """The one path of a workload's that the guest itself reads, with no link followed and no waiting."""
    try:
        head = confinement.open(
            "/workspace/.git/HEAD", os.O_RDONLY | os.O_NONBLOCK, linux.RESOLVE_NO_SYMLINKS
        )
    except OSError:
        return None
    try:
        text = os.read(head, 256).decode(errors="replace").strip()
    except OSError:
        return None
    finally:
        os.close(head)
    return (text.removeprefix(_REFERENCE) if text.startswith(_REFERENCE) else text[:12]) or None


class Suspension:
    """A pause by signals, for a host with no freezer."""

    def __init__(self) -> None:
        self._stopped_before: set[int] | None = None

    def begin(self) -> None:
        if self._stopped_before is None:
            self._stopped_before = {pid for pid, fields in statuses().items() if fields[0] == "T"}
        signal_all(signal.SIGSTOP)

    def end(self) -> None:
        if self._stopped_before is None:
            return
        parents = {pid: int(fields[1]) for pid, fields in statuses().items()}

        def depth(pid: int) -> int:
            count = 0
            while pid in parents and count < len(parents):
                pid, count = parents[pid], count + 1
            return count

        # Children first, or a shell would wake to find its job stopped, and put it in the background.
        for pid in sorted(parents.keys() - self._stopped_before, key=depth, reverse=True):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        self._stopped_before = None
