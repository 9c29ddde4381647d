"""Which processes of the host belong to which sandbox, and what they use. It needs no cgroup."""

from __future__ import annotations

import os

from crannog.guest.linux import all_pids, process_status, read_counters, read_file

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Census:
    def __init__(self) -> None:
        self._guest_of: dict[int, int] = {}  # 0 for a process outside every sandbox.
        self._newest = 0
        self._guests: set[int] = set()
        self._members: dict[int, list[int]] = {}
        self._is_stale = True
        self._has_missed = False

    def set_guests(self, guests: set[int]) -> None:
        # A guest that is new to us may have children that were counted as outsiders.
        if any(guest in self._guest_of for guest in guests - self._guests):
            self._guest_of = {pid: guest for pid, guest in self._guest_of.items() if guest}
        self._guests, self._is_stale = guests, True

    def notice_forks(self) -> None:
        """Cheap. Linux gives pids out in turn, so those since the last call may name other processes now."""
        before, self._newest = self._newest, int(read_file("/proc/loadavg").split()[-1])
        self._is_stale |= self._has_missed or self._newest != before
        if self._newest < before:
            self._guest_of.clear()
        elif self._guest_of:
            for pid in range(before + 1, self._newest + 1):
                self._guest_of.pop(pid, None)

    def members(self, guest: int) -> list[int]:
        """Counted only when asked for, since that lists every process of the host."""
        if self._is_stale:
            self._count()
        return self._members.get(guest, [])

    def _count(self) -> None:
        pids = set(all_pids())
        self._guest_of = {pid: guest for pid, guest in self._guest_of.items() if pid in pids}
        self._guest_of |= {guest: guest for guest in self._guests}
        self._members, self._is_stale, self._has_missed = {}, False, False
        for pid in pids - self._guests:
            if guest := self._find_guest(pid):
                self._members.setdefault(guest, []).append(pid)

    def _find_guest(self, pid: int) -> int:
        """A sandbox's orphans go to its guest, so the line of parents always leads there."""
        line = []
        while pid and pid not in self._guest_of:
            line.append(pid)
            try:
                pid = int(process_status(pid)[1])
            except (OSError, IndexError):
                self._has_missed = True  # Its parent has just died.
                return 0
        guest = self._guest_of.get(pid, 0)
        self._guest_of |= dict.fromkeys(line, guest)
        return guest


def cpu_ticks(pids: list[int]) -> int:
    """Includes the children that they have reaped."""
    total = 0
    for pid in pids:
        try:
            total += sum(map(int, process_status(pid)[11:15]))
        except OSError:
            continue
    return total


def memory_by_process(pids: list[int], *, exact: bool) -> dict[int, int]:
    """The quick count takes a page shared by forks once for each; the exact one divides it among them."""
    usage = {}
    for pid in pids:
        try:
            thread = f"/proc/{pid}"
            if read_file(f"{thread}/statm").startswith("0 "):  # Its first thread has ended.
                thread += f"/task/{os.listdir(f'{thread}/task')[-1]}"
            usage[pid] = int(read_file(f"{thread}/statm").split()[1]) * _PAGE
            if exact:
                counters = read_counters(read_file(f"{thread}/smaps_rollup"))
                usage[pid] = (counters["Pss_Anon"] + counters["Pss_Shmem"]) << 10
        except (OSError, LookupError):
            continue
    return usage


def memory_in_use(group: str | None, pids: list[int]) -> int:
    """What could not be given back: the page cache is left out."""
    if not group:
        return sum(memory_by_process(pids, exact=False).values())
    try:
        counters = read_counters(read_file(f"{group}/memory.stat"))
    except OSError:
        return 0
    return counters.get("anon", counters.get("rss", 0)) + counters["shmem"]
