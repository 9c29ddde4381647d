"""PID 1 of a cell: runs the engine's programs, and stands at `guest.sock`. It outlives the daemon."""

from __future__ import annotations

import _socket
import contextlib
import os
import sys

from crannog.guest.confinement import Confinement
from crannog.guest.connection import Connection
from crannog.guest.loop import READ, Loop
from crannog.guest.server import Server, hand_over
from crannog.model import wire
from crannog.providers.cell.engine import Engine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

_LONGEST_OWN_REQUEST = 256


class Keeper(Server):
    def __init__(
        self,
        loop: Loop,
        engine: Engine,
        confinement: Confinement,
        listener: _socket.socket,
        network: list[int],
        daemon: int,
    ) -> None:
        super().__init__(loop, listener)
        self.loop = loop
        self._engine = engine
        self._confinement = confinement
        self._daemon = daemon
        self._programs: dict[int, Callable[[int], None]] = {}
        self._handlers = {"network": lambda connection, _: hand_over(connection, network), **engine.handlers}
        self._deadline = loop.later(engine.plan["patience"], lambda: self.fail("It took too long."))

    def spawn(
        self,
        argv: list[str],
        env: dict[str, str],
        *,
        prepare: Callable[[], None] | None = None,
        on_exit: Callable[[int], None] | None = None,
    ) -> int:
        """Runs a program under the sandbox's limits, with the log as its stderr.

        `prepare` runs in the child. `on_exit` gets the exit code; without it, the cell ends with the program.
        """
        pid = self._confinement.fork()
        if pid == 0:
            try:
                self._confinement.join()
                if prepare:
                    prepare()
                os.execve(argv[0], argv, env)
            except OSError as error:
                os.write(2, f"{argv[0]}: {error}\n".encode())
            finally:
                os._exit(126)
        self._programs[pid] = on_exit or (lambda code: self.fail(f"{argv[0]} ended with code {code}."))
        return pid

    def ready(self) -> None:
        self.loop.cancel(self._deadline)
        with contextlib.suppress(OSError):  # It has died, and the next one adopts the sandbox.
            os.write(self._daemon, b"0")
        os.close(self._daemon)
        self.listen()

    def fail(self, cause: str) -> NoReturn:
        """Ends the cell. If it was starting, the end of its log is what the user is told."""
        try:
            print(cause, file=sys.stderr, flush=True)
        finally:
            os._exit(1)

    def _admit(self, connection: Connection) -> None:
        """Only looks at the request, since the guest must find it unread."""
        stream = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, connection.descriptor)
        try:
            start = stream.recv(_LONGEST_OWN_REQUEST, _socket.MSG_PEEK)
        except BlockingIOError:
            return self.loop.watch(connection.descriptor, READ, lambda _: self._admit(connection))
        except OSError:
            start = b""
        finally:
            stream.detach()
        self.loop.forget(connection.descriptor)
        if not start:
            return connection.close()
        if _operation(start) in self._handlers:
            return super()._admit(connection)
        return self._engine.carry(connection)

    def _reaped(self, pid: int, status: int) -> None:
        if on_exit := self._programs.pop(pid, None):
            on_exit(os.waitstatus_to_exitcode(status))


def _operation(start: bytes) -> str | None:
    """A short request is sent in one piece, and so arrives in one."""
    size = wire.HEADER.size
    if len(start) < size or len(start) != size + wire.HEADER.unpack_from(start)[1]:
        return None
    operation: str = wire.parse(start[size:])["op"]
    return operation
