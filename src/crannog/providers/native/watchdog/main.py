"""The watchdog's loop. It finds sandboxes by their notes, so it goes on when the daemon has died.

It wakes ten to a hundred times a second, and there may be thousands of sandboxes. So each time it looks
only at those that are polled or near their disk limit, and at the others once a round.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import time
import traceback
from collections.abc import Iterable

from crannog.guest.linux import read_file
from crannog.providers.native.instance import RUN_DIRECTORY, load_instance, open_guest
from crannog.providers.native.watchdog.census import Census
from crannog.providers.native.watchdog.spreading import Spreader
from crannog.providers.native.watchdog.surveys import Surveys
from crannog.providers.native.watchdog.ward import FASTEST_WRITER, SLACK, SURVEY_SECONDS, Ward

_SHORTEST_NAP, _LONGEST_NAP = 0.01, 0.1
_MOST_IN_A_NAP = int(FASTEST_WRITER * _LONGEST_NAP)
_ACTIVE_SECONDS = 5
_ROUND_SECONDS = 1.0
_WARDS_A_SECOND = 200
_BYTES_PER_INODE = 1 << 14
_PID_FILE = "watchdog.pid"


def free_space(path: str) -> int:
    """A disk that is out of inodes is as full as one that is out of blocks."""
    disk = os.statvfs(path)
    free = disk.f_bavail * disk.f_frsize
    return min(free, disk.f_favail * _BYTES_PER_INODE) if disk.f_files else free


class Watchdog:
    def __init__(self, reserve: int) -> None:
        self._reserve = reserve
        self._census = Census()
        self._spreader = Spreader()
        self._surveys = Surveys()
        self._wards: dict[str, Ward] = {}
        self._polled: list[Ward] = []
        self._notes: set[tuple[str, int]] = set()
        self._notes_changed_at = 0
        self._free = free_space(".")
        self._lowest: dict[str, int] = {}
        self._had_room_at = time.monotonic()
        self._next_round = 0.0
        self._daemon_lives = True

    def run(self) -> None:
        while True:
            self._find_wards()
            self._census.notice_forks()
            near_limit = self._hold_disk()
            for ward in self._polled:
                try:
                    if ward.members:
                        ward.hold_memory_and_pids()
                    if ward.shared_directories:
                        ward.keep_guards()
                except Exception:  # One sandbox must not end the watch over the others.
                    traceback.print_exc()
            if time.monotonic() > self._next_round and not self._do_round():
                return
            self._serve_surveys(until=time.monotonic() + self._nap_seconds(near_limit))

    def _do_round(self) -> bool:
        """False once it is not needed: another has taken over, or there is no daemon and no sandbox."""
        wards = list(self._wards.values())
        seconds = max(_ROUND_SECONDS, len(wards) / _WARDS_A_SECOND)
        self._next_round = time.monotonic() + seconds
        for ward in wards:
            if ward.notice_activity():
                ward.publish_memory()
        self._spreader.spread(wards)
        self._surveys.ask_for_those_due(wards, int(seconds), is_disk_tight=self._free < 2 * self._reserve)
        if self._daemon_lives:
            return True
        exits = select.poll()
        for ward in wards:
            exits.register(ward.pidfd, select.POLLIN)
        return read_file(_PID_FILE) == str(os.getpid()) and len(exits.poll(0)) < len(self._wards)

    def _find_wards(self) -> None:
        changed_at = os.stat(RUN_DIRECTORY).st_mtime_ns
        # Times of files are coarse, so a recent one may hide a second change.
        if changed_at == self._notes_changed_at and time.time_ns() - changed_at > 2e8:
            return
        self._notes_changed_at = changed_at
        notes = {(entry.name, entry.inode()) for entry in os.scandir(RUN_DIRECTORY) if entry.name[0] != "."}
        if notes == self._notes:
            return
        for name, _ in self._notes - notes:
            if ward := self._wards.pop(name, None):
                os.close(ward.pidfd)
                self._surveys.forget(ward)
        for name, _ in notes - self._notes:
            note = load_instance(f"{RUN_DIRECTORY}/{name}")
            if note and (pidfd := open_guest(note)) is not None:
                self._wards[name] = Ward(note, pidfd, self._census)
                self._wards[name].written_before = self._surveys.written
        self._notes = notes
        self._polled = [ward for ward in self._wards.values() if ward.is_polled]
        self._census.set_guests({ward.note["pid"] for ward in self._wards.values()})

    def _hold_disk(self) -> list[Ward]:
        """Returns those that could pass their limit within the longest nap."""
        before, self._free = self._free, free_space(".")
        self._surveys.written += max(before - self._free, 0)
        self._defend_reserve(".", self._wards.values())
        for ward in self._polled:
            for directory in ward.shared_directories:
                with contextlib.suppress(OSError):
                    self._defend_reserve(directory, [ward])
        soon = self._surveys.written + _MOST_IN_A_NAP
        near_limit = [
            ward
            for ward in self._wards.values()
            if soon - ward.written_before > ward.headroom and not ward.note["hard_disk_limit"]
        ]
        self._surveys.ask_for_suspects(near_limit)
        return near_limit

    def _defend_reserve(self, path: str, suspects: Iterable[Ward]) -> None:
        free = free_space(path)
        lowest = self._lowest.setdefault(path, free)
        if path == "." and free >= self._reserve:
            self._had_room_at = time.monotonic()
        if free >= self._reserve or free > lowest:
            self._lowest[path] = free
            return
        if lowest - free < SLACK:
            return
        self._lowest[path] = free
        for ward in suspects:
            if not ward.notice_activity():
                continue
            if path == "." and free > self._reserve // 2 and not ward.note["hard_disk_limit"]:
                # There is still time to see who grows, and to spare the others.
                if ward.measured_at < self._had_room_at - SURVEY_SECONDS:
                    self._surveys.press(ward)  # Or what it wrote long ago would count as growth.
                else:
                    ward.allowed = min(ward.allowed, ward.used + SLACK)
            else:
                ward.halt("out_of_disk")

    def _nap_seconds(self, near_limit: list[Ward]) -> float:
        written, now = self._surveys.written, time.monotonic()
        margins = [ward.headroom - (written - ward.written_before) for ward in near_limit if ward.members]
        margins += [ward.headroom for ward in near_limit if now - ward.active_at < _ACTIVE_SECONDS]
        if (to_reserve := self._free - self._reserve) < _MOST_IN_A_NAP and any(
            ward.members or now - ward.active_at < _ACTIVE_SECONDS for ward in self._wards.values()
        ):
            margins.append(to_reserve)
        for ward in self._polled:
            if "memory" not in ward.note["work"] and ward.members:
                margins.append(ward.note["memory"] // 4)
            if ward.spare_memory is not None:
                margins.append(ward.spare_memory)
        return min(max(min(margins, default=FASTEST_WRITER) / FASTEST_WRITER, _SHORTEST_NAP), _LONGEST_NAP)

    def _serve_surveys(self, until: float) -> None:
        while True:
            self._surveys.begin()
            waiting = select.poll()
            for descriptor in [*self._surveys.running, 0] if self._daemon_lives else self._surveys.running:
                waiting.register(descriptor, select.POLLIN)
            for descriptor, _ in waiting.poll(1000 * max(until - time.monotonic(), 0)):
                if descriptor == 0:  # The daemon holds the other end, and never writes.
                    self._daemon_lives, self._next_round, until = False, 0, 0
                else:
                    self._surveys.end(descriptor)
            if time.monotonic() >= until:
                return


def main(arguments: list[str]) -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with (
        contextlib.suppress(OSError),
        open(_PID_FILE, "w") as file,
    ):  # A full disk must not keep it from its work.
        file.write(str(os.getpid()))
    with contextlib.suppress(FileNotFoundError):  # The home was deleted.
        Watchdog(int(arguments[0])).run()
