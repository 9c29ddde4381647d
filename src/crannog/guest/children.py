"""Hands each job to a confined child.

Forking an interpreter takes a millisecond, so a sandbox that is in use keeps a child waiting, and another
if a second user is at work. They go after a few quiet seconds, since each costs more memory than the guest.
"""

from __future__ import annotations

import _socket
import contextlib
import marshal
import os
import signal
import struct

from crannog.guest import linux
from crannog.guest.accounts import Account, find_account
from crannog.guest.confinement import Confinement
from crannog.guest.loop import READ, Loop, Timer
from crannog.model.errors import CrannogError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    # It is given its arguments and descriptors, and says whether the child is fit for another job.
    Job = Callable[[Any, list[int], Confinement], bool]

MAX_LINGER_SECONDS = 5

_MAX_WAITING = 2
_MAX_MESSAGE = 1 << 15
_MAX_DESCRIPTORS = 3


class _Child:
    def __init__(self, pid: int, channel: _socket.socket, account: Account) -> None:
        self.pid, self.channel, self.account = pid, channel, account


class Children:
    def __init__(
        self, loop: Loop, confinement: Confinement, jobs: dict[str, Job], user: str | None, workdir: str
    ) -> None:
        """`user` and `workdir` are for jobs that name none."""
        self.workdir = workdir
        self._user = user
        self._loop = loop
        self.confinement = confinement
        self._jobs = jobs
        self._waiting: list[_Child] = []
        self._dismissal: Timer | None = None
        self._jobs_done = 0
        self._closed = False

    def account(self, user: str | None) -> Account:
        return find_account(user or self._user, many_ids=self.confinement.many_ids)

    def mightiest(self) -> Account:
        return self.account("0:0" if self.confinement.many_ids else None)

    def starting_directory(self, account: Account) -> str:
        """For E2B's clients, who start at home where no other directory was chosen."""
        unchosen = self.account(None).home if self._user else "/workspace"
        return account.home if self.workdir == unchosen else self.workdir

    def run(self, account: Account, job: str, arguments: Any, descriptors: list[int]) -> int:
        """Returns the child's pid. The descriptors stay the caller's to close."""
        self._jobs_done += 1
        if child := self._waiting_as(account):
            message = marshal.dumps((job, arguments))
            rights = struct.pack(f"{len(descriptors)}i", *descriptors)
            try:
                if len(message) <= _MAX_MESSAGE:
                    child.channel.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
                    self._waiting.remove(child)
                    return child.pid
            except OSError:  # It was killed as it waited.
                self._release(child)
        return self._fork(account, (job, arguments, descriptors)).pid

    def prepare(self) -> None:
        """Call it where a job is likely to come soon."""
        try:
            if not self._closed and not self._waiting_as(account := self.account(None)):
                self._keep(self._fork(account, None))
        except (CrannogError, OSError):
            pass  # The job will find out why.

    def stand_by(self) -> None:
        """Keeps a child waiting until the next job, however long that takes."""
        self.prepare()
        self._loop.cancel(self._dismissal)

    def dismiss(self, *, for_good: bool = False, kill: bool = False) -> None:
        """`kill` is for when they may be stopped, and so cannot see that they are let go."""
        self._closed |= for_good
        for child in list(self._waiting):
            if kill:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child.pid, signal.SIGKILL)
            self._release(child)

    def _waiting_as(self, account: Account) -> _Child | None:
        return next((child for child in self._waiting if child.account.identity == account.identity), None)

    def _fork(self, account: Account, first: tuple[str, object, list[int]] | None) -> _Child:
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        pid = self.confinement.fork()
        if pid == 0:
            self._work(theirs, account, first)
        theirs.close()
        ours.setblocking(False)
        child = _Child(pid, ours, account)
        self._loop.watch(ours.fileno(), READ, lambda _: self._on_word(child))
        return child

    def _work(
        self, channel: _socket.socket, account: Account, first: tuple[str, object, list[int]] | None
    ) -> NoReturn:
        try:
            self.confinement.enter()
            linux.close_all_except(channel.fileno(), *(first[2] if first else ()))
            os.dup2(0, 2)  # The guest's log is a file of the host.
            self.confinement.become(account)
            job, arguments, descriptors = first or _receive(channel)
            while self._jobs[job](arguments, descriptors, self.confinement):
                linux.close_all_except(channel.fileno())
                channel.send(b"+")
                job, arguments, descriptors = _receive(channel)
        finally:
            os._exit(126)

    def _on_word(self, child: _Child) -> None:
        try:
            is_free = bool(child.channel.recv(1))
        except OSError:
            is_free = False
        if is_free and len(self._waiting) < _MAX_WAITING and not self._waiting_as(child.account):
            self._keep(child)
        else:
            self._release(child)

    def _keep(self, child: _Child) -> None:
        self._waiting.append(child)
        self._loop.cancel(self._dismissal)
        # Many sandboxes run one command and no more.
        self._dismissal = self._loop.later(min(max(self._jobs_done, 0.5), MAX_LINGER_SECONDS), self.dismiss)

    def _release(self, child: _Child) -> None:
        if child in self._waiting:
            self._waiting.remove(child)
        self._loop.forget(child.channel.fileno())
        child.channel.close()


def _receive(channel: _socket.socket) -> tuple[str, object, list[int]]:
    """Raises EOFError once the guest has let this child go."""
    room = _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
    message, ancillary, _, _ = channel.recvmsg(_MAX_MESSAGE, room, _socket.MSG_CMSG_CLOEXEC)
    job, arguments = marshal.loads(message)
    return job, arguments, memoryview(ancillary[0][2]).cast("i").tolist()
