"""Commands of SSH sessions, which unlike others belong to their connection."""

from __future__ import annotations

import contextlib
import os
import signal

from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.connection import Connection
from crannog.guest.launch import default_shell
from crannog.model import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.guest.process import Process

# How far a command may run ahead of its reader. After Ctrl+C a terminal must fall silent soon.
_TERMINAL_OUTPUT = 1 << 17
_PIPE_OUTPUT = 1 << 22
_HANG_UP_AGAIN_SECONDS = (1, 10)


class Logins:
    def __init__(self, commands: Commands, children: Children) -> None:
        self._commands = commands
        self._children = children

    def login(self, connection: Connection, request: wire.Json) -> None:
        """As `start` with `follow`. Without a command it runs the user's shell."""
        if request["command"] is None:
            shell = self._children.account(request["user"]).shell
            is_usable = os.access(shell, os.X_OK) and not shell.endswith(("/nologin", "/false"))
            request["command"] = [shell if is_usable else default_shell()]
        self._commands.start(connection, request | {"follow": True})
        process = next(process for process in self._commands.running if process.id == request["id"])
        process.output.lower_limit(_TERMINAL_OUTPUT if process.is_terminal else _PIPE_OUTPUT)
        stop_reading = connection.on_close

        def on_close() -> None:
            if stop_reading:
                stop_reading()
            _hang_up(process)
            # bash loses a SIGHUP that comes while it starts, and its terminal stays open.
            for delay in _HANG_UP_AGAIN_SECONDS if process.is_terminal and process.running else ():
                connection.loop.later(delay, lambda: _hang_up(process))

        if connection.descriptor < 0:
            on_close()
        else:
            connection.on_close = on_close


def _hang_up(process: Process) -> None:
    """Only its own process group, so that what it detached, such as tmux, lives on."""
    if not process.running:
        return
    for number in (signal.SIGHUP, signal.SIGCONT):
        with contextlib.suppress(ProcessLookupError):
            # A very new one has no group of its own yet.
            os.kill(-process.pid if os.getpgid(process.pid) == process.pid else process.pid, number)
    process.close_input()
