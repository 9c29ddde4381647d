"""How the guest makes a child that is limited like a workload and has none of the guest's powers."""

from __future__ import annotations

import errno
import os
import resource
import struct

from crannog.guest import linux
from crannog.guest.accounts import Account
from crannog.guest.trees import Trees
from crannog.model.errors import CommandError

WORKLOAD_CAPABILITIES = sum(
    1 << capability
    for capability in (
        linux.CAP_AUDIT_WRITE,
        linux.CAP_CHOWN,
        linux.CAP_DAC_OVERRIDE,
        linux.CAP_FOWNER,
        linux.CAP_FSETID,
        linux.CAP_KILL,
        linux.CAP_NET_BIND_SERVICE,
        linux.CAP_SETFCAP,
        linux.CAP_SETGID,
        linux.CAP_SETPCAP,
        linux.CAP_SETUID,
        linux.CAP_SYS_CHROOT,
    )
)
GUEST_CAPABILITIES = (
    WORKLOAD_CAPABILITIES
    | 1 << linux.CAP_SYS_ADMIN  # To give each child a cgroup namespace. It rules no other namespace.
    | 1 << linux.CAP_SYS_PTRACE  # To read the path of a supervised chmod.
    | 1 << linux.CAP_SYS_RESOURCE  # To read the tags of other users' processes.
)


class Confinement:
    """What the provider prepared: the workload's cgroups, and the cookie that seccomp lets through."""

    trees = Trees()

    def __init__(
        self,
        *,
        cookie: int,
        many_ids: bool,
        pids: int,
        cgroup: int | None,
        tasks: list[int],
        events: list[int],
    ) -> None:
        self.cookie = cookie
        self.many_ids = many_ids
        self._pids = pids
        self._cgroup = cgroup  # cgroup v2: a directory to be born in.
        self._tasks = tasks  # cgroup v1: files to join by.
        self._events = events
        # Descriptors in flight are counted by user, against the sender's limit. The guest's must stay higher.
        self._open_files = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] * 3 // 4, 1 << 16)

    def fork(self) -> int:
        try:
            return self._clone()
        except OSError as error:
            cause = (
                f"it has its limit of {self._pids} processes"
                if error.errno == errno.EAGAIN
                else error.strerror
            )
            raise CommandError(
                f"The sandbox cannot start a process: {cause}.", "Kill one that runs, or use a larger size."
            ) from None

    def enter(self) -> None:
        """In the child: join the workload's limits."""
        self.join()
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files, self._open_files))

    def _clone(self) -> int:
        return linux.clone3(0, self._cgroup, self.cookie)

    def join(self) -> None:
        for tasks in self._tasks:
            os.write(tasks, b"0")  # A thread that moves itself takes no global lock.
        linux.syscall("unshare", linux.CLONE_NEWCGROUP, cookie=self.cookie)

    def pipe_of(self, uid: int) -> tuple[int, int]:
        reading, writing = os.pipe()
        os.fchown(reading, uid, -1)
        return reading, writing

    def open(self, path: str | bytes, flags: int, resolve: int, mode: int = 0) -> int:
        """`resolve` names the links that must not be followed, since they may lead to the host's files."""
        return linux.openat2(linux.AT_FDCWD, path, flags, resolve, self.cookie, mode)

    def take_tag(self, tag: int) -> None:
        """In the child: take the number that all its descendants will keep."""
        linux.syscall("prlimit64", 0, self.trees.limit, struct.pack("2Q", tag, tag), cookie=self.cookie)

    def become(self, account: Account) -> None:
        if self.many_ids:
            os.setgroups([account.gid, *account.groups])
            os.setresgid(account.gid, account.gid, account.gid)
            os.setresuid(account.uid, account.uid, account.uid)
        if account.uid == 0 or not self.many_ids:  # Leaving uid 0 has dropped them already.
            linux.capset(WORKLOAD_CAPABILITIES if account.uid == 0 else 0)
        linux.syscall("prctl", linux.PR_SET_DUMPABLE, 0)  # A change of user resets it.

    def attend_terminal(self) -> None:
        """In the child, once it has its terminal. Linux needs no help with this, nor with the next two."""

    def type_in(self, leader: int, master: int, data: bytes) -> int:
        return os.write(master, data)

    def resized(self, leader: int) -> None:
        pass

    def read_events(self) -> bytes:
        """The cgroup's counters of kills and refused forks, to compare later with `limit_hit_since`."""
        return b"".join([os.pread(descriptor, 512, 0) for descriptor in self._events])

    def limit_hit_since(self, before: bytes) -> str | None:
        now = self.read_events()
        if now == before:
            return None
        old, new = (linux.read_counters(text.decode()) for text in (before, now))
        if new.get("oom_kill") != old.get("oom_kill"):
            return "out_of_memory"
        # memory.events has a `max` too, but pids.events is read last and so wins.
        return "out_of_pids" if new.get("max") != old.get("max") else None


class ContainerConfinement(Confinement):
    """Where a runtime made the container: the guest shares its one cgroup, and has no filter of its own."""

    def __init__(self, pids: int, events: list[int]) -> None:
        super().__init__(cookie=0, many_ids=True, pids=pids, cgroup=None, tasks=[], events=events)

    def _clone(self) -> int:
        return os.fork()  # Runtimes' filters refuse clone3.

    def join(self) -> None:
        linux.write_file("/proc/self/oom_score_adj", "1000")  # So that the guest is the last to go.
