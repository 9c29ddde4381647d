"""Finds and signals every process that a command started, however it detached itself.

Each command carries a number in RLIMIT_LOCKS, which Linux ignores. Descendants inherit it through
fork, exec, setsid and sudo, and seccomp keeps them from changing it. It needs no cgroup.
"""

from __future__ import annotations

import os
import resource
import signal

from crannog.guest import linux

_MAX_ROUNDS = 2000


class Trees:
    limit = linux.RLIMIT_LOCKS  # A guest on another kernel may have to choose another.

    def tag_for(self, serial: int) -> int:
        """Counts down from the inherited limit, because a limit can only be lowered."""
        return min(resource.getrlimit(self.limit)[1] % (1 << 64), 1 << 62) - 1 - serial

    def tag_of(self, pid: int) -> int | None:
        try:
            return resource.prlimit(pid, self.limit)[1]
        except PermissionError:  # In a container the guest lacks CAP_SYS_RESOURCE.
            return _published_tag(pid)
        except OSError:
            return None

    def signal(self, tag: int, number: int) -> None:
        if number == signal.SIGKILL:
            self._kill(tag)
        else:
            self._signal_tagged(linux.all_pids(), tag, number)

    def _kill(self, tag: int) -> None:
        newest = _newest_pid()
        self._signal_tagged(pids := linux.all_pids(), tag, signal.SIGKILL)
        if not newest:  # gVisor does not tell it.
            return self._kill_newcomers(set(pids), tag)
        # A dying process cannot fork, so the tree is gone once no pid has been handed out behind our back.
        for _ in range(_MAX_ROUNDS):
            seen, newest = newest, _newest_pid()
            if newest == seen:
                return None
            if newest < seen:  # The numbers wrapped around.
                return self._kill(tag)
            self._signal_tagged(range(newest, seen - 1, -1), tag, signal.SIGKILL)
        return None

    def _kill_newcomers(self, seen: set[int], tag: int) -> None:
        for _ in range(_MAX_ROUNDS):
            if not (newcomers := [pid for pid in linux.all_pids() if pid not in seen]):
                return
            self._signal_tagged(newcomers, tag, signal.SIGKILL)
            seen.update(newcomers)

    def _signal_tagged(self, pids: list[int] | range, tag: int, number: int) -> None:
        for pid in pids:
            if self.tag_of(pid) == tag:
                try:  # noqa: SIM105  A hot loop that races with a forking process.
                    os.kill(pid, number)
                except ProcessLookupError:
                    pass


def _published_tag(pid: int) -> int | None:
    try:
        return int(linux.read_file(f"/proc/{pid}/limits").partition("Max file locks")[2].split()[1])
    except (OSError, ValueError, IndexError):
        return None


def _newest_pid() -> int:
    return int(linux.read_file("/proc/loadavg").split()[-1])
