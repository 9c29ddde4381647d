"""The operations on commands, and the table of those that run or ran lately."""

from __future__ import annotations

import contextlib
import mmap
import os
import signal

from crannog.guest import trees
from crannog.guest.children import Children
from crannog.guest.confinement import Confinement
from crannog.guest.connection import Connection
from crannog.guest.feeder import Feeder
from crannog.guest.launch import launch, resize
from crannog.guest.loop import Loop
from crannog.guest.output import Output
from crannog.guest.process import Process
from crannog.guest.reader import Reader
from crannog.model import wire
from crannog.model.errors import ConflictError, ProcessNotFoundError

OUTPUT_LIMIT = 256 << 20
FINISHED_LIMIT = 100  # Of spawned processes, and as many again of the others.


class Commands:
    def __init__(
        self,
        loop: Loop,
        confinement: Confinement,
        children: Children,
        env: dict[str, str],
        directory: int,
        disk: int,
    ) -> None:
        self._loop = loop
        self._confinement = confinement
        self._children = children
        self._env = env
        self._directory = directory
        self._output_limit = min(OUTPUT_LIMIT, disk // 8)
        self._buffer = memoryview(mmap.mmap(-1, wire.CHUNK, mmap.MAP_PRIVATE))
        self._serial = 0
        self._by_id: dict[str, Process] = {}
        self._by_pid: dict[int, Process] = {}
        self._finished: list[Process] = []

    def start(self, connection: Connection, request: wire.Json) -> None:
        process = self._by_id.get(request["id"]) or self._launch(request)
        if request.get("follow"):
            Reader(connection, process, 0, follow=True, eager=process.stdin >= 0)
        else:
            connection.finish(process.describe())

    def output(self, connection: Connection, request: wire.Json) -> None:
        Reader(connection, self._find(request), request["offset"], request["follow"])

    def input(self, connection: Connection, request: wire.Json) -> None:
        Feeder(connection, self._find(request), request["close"])

    def describe(self, connection: Connection, request: wire.Json) -> None:
        process = self._find(request)
        if request["wait"] and process.running:
            process.waiters.append(connection)
            connection.on_close = lambda: process.waiters.remove(connection)
            connection.close_on_hang_up()
        else:
            connection.finish(process.describe())

    def processes(self, connection: Connection, _request: wire.Json) -> None:
        connection.finish([process.describe() for process in self._by_id.values()])

    def signal(self, connection: Connection, request: wire.Json) -> None:
        number = request["signal"]
        self._find(request).signal(number, "killed" if number == signal.SIGKILL else None)
        connection.finish({})

    def resize(self, connection: Connection, request: wire.Json) -> None:
        process = self._find(request)
        if not process.is_terminal:
            raise ConflictError(f"Process {process.id} has no terminal.")
        if process.running:
            resize(process.stdin, request)
        connection.finish({})

    def halt(self, connection: Connection, request: wire.Json) -> None:
        """The watchdog found a limit passed. It names one process to end, or -1 for all."""
        pid = request["pid"]
        self._children.dismiss()
        for process in self._by_pid.values():
            if pid == -1 or trees.tag_of(pid) == process.tag:
                process.reason = request["reason"]
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        connection.finish({})

    def reaped(self, pid: int, status: int) -> None:
        process = self._by_pid.pop(pid, None)
        if not process:
            return
        if status and not process.reason:
            process.reason = self._confinement.limit_hit_since(process.events_at_start)
            if process.reason:  # The counters are the whole sandbox's, and this rise is now explained.
                for other in self._by_pid.values():
                    other.events_at_start = self._confinement.read_events()
        process.exited(status)
        self._finished.append(process)
        self._forget_oldest()
        self._loop.later(0, self._children.prepare)

    def _launch(self, request: wire.Json) -> Process:
        self._serial += 1
        tag = trees.tag_for(self._serial)
        events = self._confinement.read_events()
        launched = launch(request, self._env, self._children, tag)
        output = Output(self._directory, request["id"], self._output_limit)
        process = Process(request, launched, tag, output, self._loop, self._buffer)
        process.events_at_start = events
        self._by_id[process.id] = self._by_pid[process.pid] = process
        return process

    def _find(self, request: wire.Json) -> Process:
        if process := self._by_id.get(request["id"]):
            return process
        raise ProcessNotFoundError(f"The sandbox has no process {request['id']!r}, or no longer keeps it.")

    def _forget_oldest(self) -> None:
        kept_bytes = 0
        counts = {True: 0, False: 0}
        for process in self._finished[::-1]:
            counts[process.background] += 1
            size = process.output.size
            too_much = size > wire.CHUNK and kept_bytes + size > 2 * self._output_limit
            if (
                process.readers
                or process.streams
                or not (too_much or counts[process.background] > FINISHED_LIMIT)
            ):
                kept_bytes += size
                continue
            process.output.discard()
            self._finished.remove(process)
            del self._by_id[process.id]
