"""The guest's side of `become`."""

from __future__ import annotations

import _socket
import collections
import contextlib
import os
import signal

from crannog.guest.children import Children
from crannog.guest.loop import READ, Loop
from crannog.model.errors import CrannogError
from crannog.providers.gvisor.become import ADDRESS, RELAYED
from crannog.providers.gvisor.confinement import GvisorTrees

_MAX_REQUEST = 4 << 20
_ANCILLARY_SPACE = 2 * _socket.CMSG_SPACE(12)  # Three descriptors, and a pid, uid and gid.
_REMEMBERED_KILLS = 1024


class Sudo:
    def __init__(self, loop: Loop, children: Children, trees: GvisorTrees) -> None:
        self.loop = loop
        self.children = children
        self.running: dict[int, _Client] = {}
        self._trees = trees
        self._killed: collections.deque[int] = collections.deque(maxlen=_REMEMBERED_KILLS)
        trees.before_kill.append(self._end_tree)
        self._listener = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        self._listener.bind(ADDRESS)
        self._listener.listen(128)
        loop.accept(self._listener, self._accept)

    def reaped(self, pid: int, status: int) -> None:
        if client := self.running.pop(pid, None):
            code = os.waitstatus_to_exitcode(status)
            client.finish(code if code >= 0 else 128 - code)

    def tag_of(self, sender: int) -> int:
        """A request may be read after its tree was killed, and must not bring it back."""
        tag = self._trees.tag_of(sender) if sender > 1 else None
        if tag is None or tag < 0 or tag in self._killed:
            raise LookupError(sender)
        return tag

    def _end_tree(self, tag: int) -> None:
        self._killed.append(tag)
        for pid, client in self.running.items():
            if client.tag == tag:  # It may be so new that it has not taken the tag yet.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def _accept(self, descriptor: int) -> None:
        _Client(self, _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor))


class _Client:
    def __init__(self, sudo: Sudo, socket: _socket.socket) -> None:
        self._sudo = sudo
        self._socket = socket
        self._received = b""
        self._streams: list[int] = []
        self._pid = self.tag = 0
        socket.setblocking(False)
        socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_PASSCRED, 1)
        sudo.loop.watch(socket.fileno(), READ, self._read)

    def finish(self, code: int) -> None:
        if self._socket.fileno() >= 0:
            with contextlib.suppress(OSError):
                self._socket.send(bytes([code]))
            self._sudo.loop.forget(self._socket.fileno())
            self._socket.close()
        self._close_streams()

    def _read(self, _events: int) -> None:
        try:
            data, ancillary, _, _ = self._socket.recvmsg(1 << 16, _ANCILLARY_SPACE, _socket.MSG_CMSG_CLOEXEC)
            attached = {kind: memoryview(content).cast("i").tolist() for _, kind, content in ancillary}
            self._streams += attached.get(_socket.SCM_RIGHTS, [])
            if not data or len(self._received) > _MAX_REQUEST:
                return self.finish(1)
            if self._pid:
                return self._relay(data)
            self._received += data
            if len(self._received) >= 4 + int.from_bytes(self._received[:4]):
                self._start(attached[_socket.SCM_CREDENTIALS][0])
        except BlockingIOError:
            pass
        except (OSError, CrannogError, ValueError, OverflowError, LookupError):
            self.finish(1)
        return None

    def _start(self, sender: int) -> None:
        """Any workload can send this, so it is plain words: marshal is not safe with hostile input."""
        user, cwd, count, *rest = os.fsdecode(self._received[4:]).split("\0")
        argv, variables = rest[: int(count)], (item.partition("=") for item in rest[int(count) :] if item)
        env, children = {name: value for name, _, value in variables}, self._sudo.children
        self.tag = self._sudo.tag_of(sender)
        command = (argv, env, cwd, self.tag, False)
        self._pid = children.run(children.account(user), "command", command, self._streams)
        self._sudo.running[self._pid] = self
        self._close_streams()

    def _relay(self, numbers: bytes) -> None:
        for number in numbers:
            if number in RELAYED:
                # What a terminal sends reaches its whole foreground group.
                from_terminal = number in (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGHUP)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(-self._pid if from_terminal else self._pid, number)

    def _close_streams(self) -> None:
        while self._streams:
            os.close(self._streams.pop())
