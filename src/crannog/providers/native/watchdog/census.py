"""Which processes of the host belong to which sandbox, and what they use. It needs no cgroup."""

from __future__ import annotations

import os

from crannog.guest.linux import all_pids, process_status, read_counters, read_file

_PAGE = os.sysconf("SC_PAGE_SIZE")


class Census:
    def __init__(self) -> None:
        self._guest_of: dict[int, int] = {}  # 0 for a process outside every sandbox.
        self._newest = ""
        self._guests: set[int] = set()
        self.members: dict[int, list[int]] = {}

    def update(self, guests: set[int]) -> None:
        newest = read_file("/proc/loadavg").split()[-1]
        if newest == self._newest and guests == self._guests:
            return
        pids = set(all_pids())
        # A guest that is new to us may have children that were counted as outsiders.
        stale = {0} if any(guest in self._guest_of for guest in guests - self._guests) else set()
        self._guest_of = {
            pid: guest for pid, guest in self._guest_of.items() if pid in pids and guest not in stale
        }
        self._guest_of |= {guest: guest for guest in guests}
        self._newest, self._guests, self.members = newest, guests, {}
        for pid in pids - guests:
            if guest := self._find_guest(pid):
                self.members.setdefault(guest, []).append(pid)

    def _find_guest(self, pid: int) -> int:
        """A sandbox's orphans go to its guest, so the line of parents always leads there."""
        line = []
        while pid and pid not in self._guest_of:
            line.append(pid)
            try:
                pid = int(process_status(pid)[1])
            except (OSError, IndexError):
                self._newest = ""  # Its parent has just died; look again next time.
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
