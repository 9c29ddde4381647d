"""The guest's children on gVisor's kernel. It holds their limits, since the host can only end them all."""

from __future__ import annotations

import os
import resource
import signal
import time

from crannog.guest import census, linux
from crannog.guest.confinement import WORKLOAD_CAPABILITIES, ContainerConfinement
from crannog.guest.trees import Trees
from crannog.providers.gvisor import terminals
from crannog.providers.native.seccomp.bpf import ALLOW, compile_filter, equals, fail, load_filter, low
from crannog.providers.native.seccomp.rules import rules

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SETTLE_SECONDS = 0.5
_GROWTH_PAGES = 4096


class GvisorTrees(Trees):
    limit = resource.RLIMIT_RSS  # gVisor ignores this one too, and lets it be set.

    def __init__(self) -> None:
        self.before_kill: list[Callable[[int], None]] = []

    def _kill(self, tag: int) -> None:
        for listener in self.before_kill:
            listener(tag)
        super()._kill(tag)


class GvisorConfinement(ContainerConfinement):
    trees: GvisorTrees

    def __init__(self, pids: int) -> None:
        super().__init__(pids, [])
        # For each user. gVisor's pids cgroup would count them all, but later releases seldom enforce it.
        resource.setrlimit(resource.RLIMIT_NPROC, (pids, pids))
        linux.bound_capabilities(WORKLOAD_CAPABILITIES, linux.CAP_SETFCAP)
        self.trees = GvisorTrees()
        self.cookie = int.from_bytes(os.urandom(8))
        _load_filter(self.cookie)

    def join(self) -> None:
        signal.set_wakeup_fd(-1)
        linux.set_signal_handler(signal.SIGPIPE, linux.SIG_DFL)

    def pipe_of(self, uid: int) -> tuple[int, int]:
        os.seteuid(uid)  # Here a pipe cannot change its owner.
        try:
            return os.pipe()
        finally:
            os.seteuid(0)

    def open(self, path: str | bytes, flags: int, resolve: int, mode: int = 0) -> int:
        """gVisor has no openat2, and no link that leads to the host's files."""
        return os.open(path, flags | (os.O_NOFOLLOW if resolve & linux.RESOLVE_NO_SYMLINKS else 0), mode)

    def attend_terminal(self) -> None:
        terminals.attend()

    def type_in(self, leader: int, master: int, data: bytes) -> int:
        return terminals.type_in(leader, master, data)

    def resized(self, leader: int) -> None:
        terminals.tell(leader, signal.SIGWINCH)

    def limit_hit_since(self, before: bytes) -> str | None:
        """gVisor counts no refusals, so this goes by whether the sandbox was full until now."""
        return "out_of_pids" if len(linux.all_pids()) >= self._pids else None


def _load_filter(cookie: int) -> None:
    """A native sandbox's, in gVisor's kernel: it holds the tags, and refuses preallocation."""
    table = rules(
        guard_set_id=False,
        guard_disk=True,
        lock_affinity=False,
        supervised=False,
        tag_limit=GvisorTrees.limit,
    )
    for name in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):  # Linux shields PID 1.
        table[name] = [([equals(low(0), 1)], fail(0)), ([], ALLOW)]
    load_filter(compile_filter(table), cookie, listen=False)


class Victims:
    """Chooses which process ends when the watchdog finds the sandbox past its memory."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}
        self._chosen_at = 0.0

    def choose(self, noticed_at: float) -> int | None:
        """Memory comes free a little after a kill. Meanwhile, only a process that still grows is chosen."""
        before = self._sizes
        self._sizes = {pid: int(fields[21]) for pid, fields in census.statuses().items() if fields[0] != "Z"}
        candidates = list(self._sizes)
        if noticed_at - self._chosen_at < _SETTLE_SECONDS:
            candidates = [pid for pid in candidates if self._sizes[pid] > before.get(pid, 0) + _GROWTH_PAGES]
        if not candidates:
            return None
        self._chosen_at = time.time()
        return max(candidates, key=self._sizes.__getitem__)
