"""One sandbox under the watchdog's care."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import socket
import time
from pathlib import Path

from crannog.guest.linux import read_file, write_file
from crannog.model import wire
from crannog.providers.native.git_guards import disarm_impostor
from crannog.providers.native.instance import load_instance
from crannog.providers.native.meminfo import meminfo
from crannog.providers.native.watchdog.census import (
    TICKS_PER_SECOND,
    Census,
    cpu_ticks,
    memory_by_process,
    memory_in_use,
)
from crannog.providers.native.watchdog.visits import guard_again, measure, visit

FASTEST_WRITER = 4 << 30  # Bytes a second.
SLACK = 1 << 20
SURVEY_SECONDS = 3.0

_SOON = 0.02
_STRIKES = 10
_REST_FOR_EACH_SECOND = 50
_LONGEST_REST = 60.0


class Ward:
    def __init__(self, note: wire.Json, pidfd: int, census: Census) -> None:
        self.note = note
        self.pidfd = pidfd
        self._census = census
        sharing = (load_instance(f"{note['directory']}/shared.json") if note["shares"] else None) or {}
        self.shared_directories: list[str] = sharing.get("writable", [])
        self._guarded: dict[str, str] = sharing.get("guarded", {})
        self._guarded_versions: dict[str, tuple[int, int] | None] = {}
        self.ticks = -1
        self._in_memfds = 0
        self._ticks_unsurveyed = 1
        self.active_at = 0.0
        self.used = 0
        self.measured_at = -math.inf
        self.allowed: int = note["disk"]
        self.written_before = 0  # How much the whole disk had taken at the last survey.
        self.surveyed_at = time.monotonic()
        self._rest = SURVEY_SECONDS
        self._just_halted = False
        self._halts = 0
        self.spare_memory: int | None = None  # Where the guest relies on being told.

    @property
    def members(self) -> list[int]:
        return self._census.members(self.note["pid"])

    @property
    def headroom(self) -> int:
        return self.allowed - self.used

    @property
    def is_polled(self) -> bool:
        """Whether it has a limit or a guard that only looking at it often can hold."""
        has_groups = "pids" in self.note["work"] and "memory" in self.note["work"]
        return bool(not has_groups or self.note.get("watched_memory") or self.shared_directories)

    @property
    def could_be_full(self) -> bool:
        """Going by its CPU time since its last survey. Without a cgroup, only a survey finds its memfds."""
        most_written = self._ticks_unsurveyed / TICKS_PER_SECOND * FASTEST_WRITER
        return most_written > self.headroom or "memory" not in self.note["work"]

    def notice_activity(self) -> bool:
        before, self.ticks = self.ticks, cpu_ticks([self.note["pid"], *self.members])
        if before == self.ticks:
            return False
        self._ticks_unsurveyed += abs(self.ticks - before)
        self.active_at = time.monotonic()
        return True

    def is_suspect(self, written: int) -> bool:
        """Whether the disk has taken enough to put it over its limit, and it has run meanwhile."""
        if written - self.written_before <= self.headroom:
            return False
        if self.notice_activity() or self._ticks_unsurveyed or self._just_halted:
            return True
        self.written_before = written  # It has not run, so others wrote all that.
        return False

    def is_due(self, *, is_disk_tight: bool = False) -> bool:
        """Others may free space as fast as this one takes it, so the disk's own count is not enough.

        On a tight disk, what it used at its last survey may soon become its limit.
        """
        rest = SURVEY_SECONDS if is_disk_tight else self._rest
        return bool(self._ticks_unsurveyed) and time.monotonic() - self.surveyed_at > rest

    def begin_survey(self, written: int) -> int:
        """Returns the pipe that gives its report."""
        self.written_before, self._ticks_unsurveyed, self.surveyed_at = written, 0, time.monotonic()
        members = self.members
        return visit(lambda: measure(self.note, self.pidfd, members))

    def end_survey(self, report: bytes) -> None:
        if "memory" in self.note["work"]:  # Otherwise only a survey finds what memfds hold.
            # A large tree is walked less often, or the walks would take a core from the work.
            rest = (time.monotonic() - self.surveyed_at) * _REST_FOR_EACH_SECOND
            self._rest = min(max(rest, SURVEY_SECONDS), _LONGEST_REST)
        self.surveyed_at = time.monotonic()
        just_halted, self._just_halted = self._just_halted, False
        if not report:
            return
        self.used, self._in_memfds = map(int, report.split())
        self.measured_at = self.surveyed_at
        if self.used > self.allowed and not just_halted:
            self.halt("out_of_disk")
            self._just_halted = True
        else:
            # One that is over its limit may still run, to delete files, but not grow.
            ceiling = self.used + SLACK if just_halted else min(self.allowed, self.used + SLACK)
            self.allowed = max(self.note["disk"], ceiling)

    def hold_memory_and_pids(self) -> None:
        """Only what no cgroup holds."""
        members, note = self.members, self.note
        if "pids" not in note["work"] and len(members) > note["pids"]:
            self.halt("out_of_pids")
        if watched := note.get("watched_memory"):
            self.spare_memory = watched - memory_in_use(note["work"].get("memory"), members)
            if self.spare_memory < 0:
                self._tell_guest("out_of_memory", 0, _SOON)
        if "memory" in note["work"]:
            return
        most: int = note.get("allowance") or note["memory"]  # An engine takes some for itself.
        if self._in_memfds > most:
            self._in_memfds = 0
            self.halt("out_of_memory")
        elif sum(memory_by_process(members, exact=False).values()) > most:
            usage = memory_by_process(members, exact=True)
            if sum(usage.values()) > most:
                self.halt("out_of_memory", max(usage, key=usage.__getitem__))

    def publish_memory(self) -> None:
        with contextlib.suppress(OSError):
            used = memory_in_use(self.note["work"].get("memory"), self.members)
            write_file(f"{self.note['directory']}/meminfo", meminfo(self.note["memory"], used))

    def keep_guards(self) -> None:
        versions = {source: _version(source) for source in self._guarded}
        changed = [
            self._guarded[path] for path in versions if versions[path] != self._guarded_versions.get(path)
        ]
        if changed:
            with open(visit(lambda: guard_again(self.note, changed)), "rb") as outcome:
                (waiting := select.poll()).register(outcome, select.POLLIN)  # select stops at number 1023.
                if waiting.poll(1000) and outcome.read():
                    self._guarded_versions = versions
        for source in self._guarded:
            disarm_impostor(Path(source))

    def halt(self, reason: str, victim: int | None = None) -> None:
        """The guest is asked first, so that it can say why. Nothing depends on its answer."""
        if "root" in self.note:
            return self._halt_cell(reason)
        with contextlib.suppress(OSError):
            inner = (
                int(read_file(f"/proc/{victim}/status").split("\nNSpid:")[1].split("\n")[0].split()[-1])
                if victim
                else -1
            )
            self._tell_guest(reason, inner, 0.2)
        return _kill([victim] if victim else self.members)

    def _halt_cell(self, reason: str) -> None:
        """The host can only end the engine, and so the sandbox. It does once the guest has failed to help.

        The count never lapses, because a sandbox sets the pace of halts by how slowly it can be surveyed.
        """
        self._halts += 1
        if self._halts > _STRIKES:
            _kill(self.members)
        else:
            self._tell_guest(reason, -1, 0.2)

    def _tell_guest(self, reason: str, pid: int, patience: float) -> None:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as guest:
            guest.settimeout(patience)
            guest.connect(f"{self.note['directory']}/guest.sock")
            guest.sendall(
                wire.message(
                    wire.EVENT, {"op": "halt", "version": 1, "reason": reason, "pid": pid, "at": time.time()}
                )
            )
            guest.recv(64)


def _kill(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _version(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
