"""The guest's part in sleep: saying whether there is work, pausing by signals, and stopping cleanly."""

from __future__ import annotations

import signal
import time

from crannog.guest import census
from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.connection import Connection
from crannog.model import wire

_LOOK_AGAIN_SECONDS = 0.002
_KILL_SECONDS = 1


class Rest:
    def __init__(self, commands: Commands, children: Children) -> None:
        self._commands = commands
        self._children = children
        self._suspension = census.Suspension()

    def activity(self, connection: Connection, _request: wire.Json) -> None:
        running = self._commands.running
        connection.finish(
            {
                "foreground": any(not process.background for process in running),
                "terminal_bytes": sum(process.output.end for process in running if process.is_terminal),
                "cpu_ticks": census.cpu_ticks(),
                "branch": census.git_branch(self._children.confinement),
            }
        )

    def stand_by(self, connection: Connection, _request: wire.Json) -> None:
        """It waits in a pool, for a first command that should be as quick as any later one."""
        self._children.stand_by()
        connection.finish({})

    def suspend(self, connection: Connection, _request: wire.Json) -> None:
        self._suspension.begin()
        connection.finish({})

    def resume(self, connection: Connection, _request: wire.Json) -> None:
        self._suspension.end()
        connection.finish({})

    def retire(self, connection: Connection, request: wire.Json) -> None:
        """Asks every process to end, so that it can write out what it holds, and kills those that do not."""
        self._children.dismiss(for_good=True)
        for process in self._commands.running:
            process.reason = "stopped"
            if process.is_terminal:  # An interactive shell ignores SIGTERM.
                process.signal(signal.SIGHUP, None)
        census.signal_all(signal.SIGTERM)
        census.signal_all(signal.SIGCONT)
        self._await_the_last(connection, time.monotonic() + request["grace"])

    def _await_the_last(self, connection: Connection, deadline: float) -> None:
        overdue = time.monotonic() - deadline
        if not census.statuses() or overdue > _KILL_SECONDS:
            return connection.finish({"branch": census.git_branch(self._children.confinement)})
        if overdue > 0:
            census.signal_all(signal.SIGKILL)
        connection.loop.later(_LOOK_AGAIN_SECONDS, lambda: self._await_the_last(connection, deadline))
        return None
