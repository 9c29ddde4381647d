"""Commands as E2B's clients know them: by pid or label, and signalled without what they started."""

from __future__ import annotations

import os
import signal

from crannog.guest.children import Children
from crannog.guest.commands import Commands
from crannog.guest.connection import Connection
from crannog.guest.process import Process
from crannog.guest.worker import resolve
from crannog.model import wire
from crannog.model.errors import InvalidRequestError, ProcessNotFoundError

OPERATIONS = ("start_by_pid", "list_by_pid", "find_by_pid", "signal_by_pid", "variables")


class ByPid:
    def __init__(self, commands: Commands, children: Children) -> None:
        self._commands = commands
        self._children = children

    def start_by_pid(self, connection: Connection, request: wire.Json) -> None:
        account = self._children.account(request.get("user"))
        asked = request.get("cwd")
        cwd = resolve(asked, account.home, account.home) if asked else None
        if cwd and not os.path.isdir(cwd):
            raise InvalidRequestError(f"The working directory {cwd} does not exist.")
        home = self._children.starting_directory(account)
        given = {"command": request["command"], "env": request.get("env", {}), "cwd": asked}
        request["cwd"] = cwd or (home if os.path.isdir(home) else None)
        self._commands.start(connection, request | {"given": given, "follow": True, "keeps_path": True})

    def list_by_pid(self, connection: Connection, _request: wire.Json) -> None:
        connection.finish([_describe(each) | each.given for each in self._commands.running if each.listed])

    def find_by_pid(self, connection: Connection, request: wire.Json) -> None:
        connection.finish(_describe(self._find(request)))

    def signal_by_pid(self, connection: Connection, request: wire.Json) -> None:
        process = self._find(request)
        number = request["signal"]
        process.signal_alone(number, "killed" if number == signal.SIGKILL else None)
        connection.finish(_describe(process))

    def variables(self, connection: Connection, request: wire.Json) -> None:
        connection.finish(self._commands.env | request["variables"])

    def _find(self, request: wire.Json) -> Process:
        pid, label = request["pid"], request["label"]
        for process in self._commands.running + (self._commands.ended if request.get("or_ended") else []):
            if process.listed and (process.pid == pid if label is None else process.label == label):
                return process
        wanted = f"pid {pid}" if label is None else f"tag {label!r}"
        raise ProcessNotFoundError(f"The sandbox runs no command with the {wanted}.")


def _describe(process: Process) -> wire.Json:
    return process.describe() | {"label": process.label}
