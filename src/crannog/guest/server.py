"""The guest as PID 1: accepts the daemon's connections, dispatches them, and reaps every child."""

from __future__ import annotations

import _socket
import os
import signal
import struct
import sys
import warnings  # noqa: F401  `re` imports it on demand, and nothing can be imported after the pivot.

from crannog.guest import by_pid, linux
from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.connection import Connection
from crannog.guest.jobs import FILE_OPERATIONS
from crannog.guest.listeners import Listeners
from crannog.guest.logins import Logins
from crannog.guest.loop import READ, Loop
from crannog.guest.overriding import Overriding
from crannog.guest.rest import Rest
from crannog.guest.tunnel import dial, open_tunnel
from crannog.model import wire
from crannog.model.errors import CrannogError, UnsupportedError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


_SEND_BUFFER = 1 << 20

_COMMAND_OPERATIONS = "start output input describe processes signal resize halt revive"
_REST_OPERATIONS = "activity suspend resume retire stand_by"


class Server:
    """What any PID 1 of Crannog's does: takes connections, dispatches requests, and reaps every child."""

    def __init__(self, loop: Loop, listener: _socket.socket | None) -> None:
        self._loop = loop
        self._listener = listener
        self._handlers: dict[str, Callable[[Connection, wire.Json], None]] = {}
        # A handler that does nothing: the byte on the pipe is what wakes the loop.
        self._signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        linux.set_signal_handler(linux.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        loop.watch(self._signals, READ, self._reap)

    def listen(self) -> None:
        if self._listener:
            self._loop.accept(self._listener, self._accept)

    def _accept(self, descriptor: int) -> None:
        accepted = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)
        accepted.setblocking(False)
        accepted.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _SEND_BUFFER)
        self._admit(Connection(self._loop, accepted.detach()))

    def _admit(self, connection: Connection) -> None:
        connection.read_request(self._dispatch)

    def _dispatch(self, connection: Connection, request: wire.Json) -> None:
        try:
            self._handler(request)(connection, request)
        except CrannogError as error:
            connection.fail(error)
        except Exception as error:
            sys.excepthook(*sys.exc_info())
            connection.fail(CrannogError(f"The guest failed: {error!r}."))

    def _handler(self, request: wire.Json) -> Callable[[Connection, wire.Json], None]:
        name = request["op"]
        if request["version"] <= wire.PROTOCOL_VERSION and name in self._handlers:
            return self._handlers[name]
        raise UnsupportedError(
            f"The sandbox was started by an older Crannog, which cannot do {name!r}.",
            "Stop the sandbox; it starts again with its files on its next use.",
        )

    def _reap(self, _events: int) -> None:
        os.read(self._signals, 4096)
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            self._reaped(pid, status)

    def _reaped(self, pid: int, status: int) -> None:
        raise NotImplementedError


class Guest(Server):
    def __init__(
        self,
        loop: Loop,
        listener: _socket.socket | None,
        commands: Commands,
        children: Children,
        network: list[int],
    ) -> None:
        """It keeps the redirected sockets of `network`, so that each new gateway can be given them."""
        super().__init__(loop, listener)
        self._commands = commands
        self._children = children
        rest, listeners, pids = Rest(commands, children), Listeners(), by_pid.ByPid(commands, children)
        self._handlers = {
            **{name: getattr(commands, name) for name in _COMMAND_OPERATIONS.split()},
            **{name: getattr(rest, name) for name in _REST_OPERATIONS.split()},
            **dict.fromkeys(FILE_OPERATIONS, self._work_on_files),
            **{name: getattr(pids, name) for name in by_pid.OPERATIONS},
            **Overriding(children).handlers,
            "network": lambda connection, _: hand_over(connection, network),
            "tunnel": open_tunnel,
            "dial": dial,
            "listen": listeners.listen,
            "accept": listeners.accept,
            "login": Logins(commands, children).login,
            "sftp": self._serve_sftp,
        }
        self.listen()
        loop.later(0, children.prepare)

    def _work_on_files(self, connection: Connection, request: wire.Json) -> None:
        account = self._children.account(request.get("user"))
        self._children.run(
            account, "files", (request, account.home, self._children.workdir), [connection.descriptor]
        )
        connection.close()

    def _serve_sftp(self, connection: Connection, request: wire.Json) -> None:
        account = self._children.account(request["user"])
        self._children.run(account, "sftp", self._children.workdir, [connection.descriptor])
        connection.close()

    def _reaped(self, pid: int, status: int) -> None:
        self._commands.reaped(pid, status)


def hand_over(connection: Connection, descriptors: list[int]) -> None:
    rights = struct.pack(f"{len(descriptors)}i", *descriptors)
    carrier = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, connection.descriptor)
    try:
        carrier.sendmsg([wire.message(wire.END, {})], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
    finally:
        carrier.detach()
    connection.close()
