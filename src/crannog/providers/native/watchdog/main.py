"""The watchdog's loop. It finds sandboxes by their notes, so it goes on when the daemon has died.

Walking a sandbox's files is dear and asking the disk for its free space is not. So a sandbox is
walked only when the disk has taken enough that the sandbox could be over its limit.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import time
import traceback

from crannog.guest.linux import read_file
from crannog.providers.native.instance import RUN_DIRECTORY, load_instance, open_guest
from crannog.providers.native.watchdog.census import Census
from crannog.providers.native.watchdog.spreading import Spreader
from crannog.providers.native.watchdog.ward import SLACK, Ward

_FASTEST_WRITER = 4 << 30  # Bytes a second.
_SHORTEST_NAP, _LONGEST_NAP = 0.01, 0.1
_ROUND_SECONDS = 1.0
_MAX_SURVEYS = 2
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
        self._wards: dict[str, Ward] = {}
        self._notes: set[tuple[str, int]] = set()
        self._notes_changed_at = 0
        self._free = free_space(".")
        self._written = 0
        self._lowest: dict[str, int] = {}
        self._next_round = 0.0
        self._daemon_lives = True

    def run(self) -> None:
        while True:
            self._find_wards()
            self._census.update({ward.note["pid"] for ward in self._wards.values()})
            self._hold_disk()
            for ward in self._wards.values():
                try:
                    if ward.members:
                        ward.hold_memory_and_pids()
                    if ward.shared_directories:
                        ward.keep_guards()
                except Exception:  # One sandbox must not end the watch over the others.
                    traceback.print_exc()
            if time.monotonic() > self._next_round and not self._do_round():
                return
            self._nap()

    def _do_round(self) -> bool:
        """False once it is not needed: another has taken over, or there is no daemon and no sandbox."""
        self._next_round = time.monotonic() + max(_ROUND_SECONDS, len(self._wards) / 200)
        for ward in self._wards.values():
            if ward.notice_activity():
                ward.publish_memory()
        self._spreader.spread(list(self._wards.values()))
        if self._daemon_lives:
            return True
        exits = select.poll()
        for ward in self._wards.values():
            exits.register(ward.pidfd, select.POLLIN)
        return read_file(_PID_FILE) == str(os.getpid()) and len(exits.poll(0)) < len(self._wards)

    def _find_wards(self) -> None:
        changed_at = os.stat(RUN_DIRECTORY).st_mtime_ns
        # Times of files are coarse, so a recent one may hide a second change.
        if changed_at == self._notes_changed_at and time.time_ns() - changed_at > 2e8:
            return
        self._notes_changed_at = changed_at
        notes = {(entry.name, entry.inode()) for entry in os.scandir(RUN_DIRECTORY) if entry.name[0] != "."}
        for name, _ in self._notes - notes:
            if ward := self._wards.pop(name, None):
                os.close(ward.pidfd)
                if ward.survey is not None:
                    os.close(ward.survey)
        for name, _ in notes - self._notes:
            note = load_instance(f"{RUN_DIRECTORY}/{name}")
            if note and (pidfd := open_guest(note)) is not None:
                self._wards[name] = Ward(note, pidfd, self._census)
                self._wards[name].written_before = self._written
        self._notes = notes

    def _hold_disk(self) -> None:
        before, self._free = self._free, free_space(".")
        self._written += max(before - self._free, 0)
        wards = list(self._wards.values())
        self._defend_reserve(".", wards)
        for ward in wards:
            for directory in ward.shared_directories:
                with contextlib.suppress(OSError):
                    self._defend_reserve(directory, [ward])
        running = sum(ward.survey is not None for ward in wards)
        is_tight = self._free < 2 * self._reserve
        for ward in sorted(wards, key=lambda ward: ward.written_before):
            if running < _MAX_SURVEYS and ward.wants_survey(self._written, is_disk_tight=is_tight):
                ward.begin_survey(self._written)
                running += 1

    def _defend_reserve(self, path: str, suspects: list[Ward]) -> None:
        free = free_space(path)
        lowest = self._lowest.setdefault(path, free)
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
                ward.allowed = min(ward.allowed, ward.used + SLACK)
            else:
                ward.halt("out_of_disk")

    def _nap(self) -> None:
        wards = self._wards.values()
        margins = [ward.headroom - (self._written - ward.written_before) for ward in wards if ward.members]
        margins += [
            ward.note["memory"] // 4 for ward in wards if "memory" not in ward.note["work"] and ward.members
        ]
        margins += [ward.spare_memory for ward in wards if ward.spare_memory is not None]
        margins += [ward.headroom for ward in wards if time.monotonic() - ward.active_at < 5]
        margin = min(self._free - self._reserve, *margins) if margins else _FASTEST_WRITER
        surveys = {ward.survey: ward for ward in wards if ward.survey is not None}
        waiting = select.poll()
        for descriptor in [*surveys, 0] if self._daemon_lives else surveys:
            waiting.register(descriptor, select.POLLIN)
        for descriptor, _ in waiting.poll(
            1000 * min(max(margin / _FASTEST_WRITER, _SHORTEST_NAP), _LONGEST_NAP)
        ):
            if descriptor == 0:  # The daemon holds the other end, and never writes.
                self._daemon_lives, self._next_round = False, 0
            else:
                surveys[descriptor].end_survey(os.read(descriptor, 64))
                os.close(descriptor)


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
