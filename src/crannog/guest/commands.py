"""The operations on commands, and the table of those that run or ran lately."""

from __future__ import annotations

import contextlib
import mmap
import os
import signal

from crannog.guest.children import Children
from crannog.guest.confinement import Confinement
from crannog.guest.connection import Connection
from crannog.guest.feeder import Feeder
from crannog.guest.journal import Journal
from crannog.guest.launch import Launched, launch, resize
from crannog.guest.loop import Loop
from crannog.guest.output import Output
from crannog.guest.process import Process
from crannog.guest.reader import Reader
from crannog.model import wire
from crannog.model.errors import ConflictError, CrannogError, ProcessNotFoundError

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
        self._trees = confinement.trees
        self._children = children
        self.env = env
        self._directory = directory
        self._output_limit = min(OUTPUT_LIMIT, disk // 8)
        self._buffer = memoryview(mmap.mmap(-1, wire.CHUNK, mmap.MAP_PRIVATE))
        self._serial = 0
        self._by_id: dict[str, Process] = {}
        self._by_pid: dict[int, Process] = {}
        self._finished: list[Process] = []
        self._journal = Journal(directory)
        self._has_recalled = False

    @property
    def running(self) -> list[Process]:
        return list(self._by_pid.values())

    @property
    def ended(self) -> list[Process]:
        """Since the sandbox last started, the latest first."""
        return [process for process in reversed(self._finished) if process.tag]

    def start(self, connection: Connection, request: wire.Json) -> None:
        # They may hold secrets, so they are taken out of the request, which the journal keeps.
        variables = request.pop("variables", {})
        if request["id"] not in self._by_id and self._journal.has(request["id"]):  # An earlier start ran it.
            self._recall()
        process = self._by_id.get(request["id"])
        if not process:
            process = self._launch(request, variables)
        elif request.get("each_start") and not process.tag:  # It is from before the sandbox last stopped.
            process = self._launch_again(process, request, variables)
        if request.get("follow"):
            Reader(connection, process, 0, follow=True, eager=process.stdin >= 0 or bool(process.given))
        else:
            connection.finish(process.describe())

    def output(self, connection: Connection, request: wire.Json) -> None:
        Reader(connection, self._find(request), request["offset"], request["follow"])

    def input(self, connection: Connection, request: wire.Json) -> None:
        Feeder(connection, self._find(request), request, self._confinement)

    def describe(self, connection: Connection, request: wire.Json) -> None:
        process = self._find(request)
        if request["wait"] and process.running:
            process.waiters.append(connection)
            connection.on_close = lambda: process.waiters.remove(connection)
            connection.close_on_hang_up()
        else:
            connection.finish(process.describe())

    def processes(self, connection: Connection, _request: wire.Json) -> None:
        self._recall()
        connection.finish([process.describe() for process in self._by_id.values() if process.listed])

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
            self._confinement.resized(process.pid)
        connection.finish({})

    def halt(self, connection: Connection, request: wire.Json) -> None:
        """The watchdog found a limit passed. It names one process to end, or -1 for all."""
        pid = request["pid"]
        self._children.dismiss()
        for process in self._by_pid.values():
            if pid == -1 or self._trees.tag_of(pid) == process.tag:
                process.reason = request["reason"]
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        connection.finish({})

    def revive(self, connection: Connection, request: wire.Json) -> None:
        """Starts again what was spawned with `restart` and was cut off by a stop, under the same id."""
        self._recall()
        for process in list(self._finished):
            if process.restart and process.reason == "stopped":
                with contextlib.suppress(CrannogError):  # Its user or directory is gone. It stays stopped.
                    self._launch_again(process, process.restart, request["variables"])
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
        unseen = process.background or not process.readers or process.reason == "stopped"
        process.exited(status)
        if unseen:
            process.output.save()
            self._journal.save(process.describe(), process.restart)
        self._finished.append(process)
        self._forget_oldest()
        self._loop.later(0, self._children.prepare)

    def _launch(self, request: wire.Json, variables: dict[str, str], output: Output | None = None) -> Process:
        self._serial += 1
        tag = self._trees.tag_for(self._serial)
        events = self._confinement.read_events()
        launched = launch(request, self.env | variables, self._children, tag)
        output = output or self._new_output(request)
        process = Process(request, launched, tag, output, self._loop, self._buffer, self._trees)
        process.events_at_start = events
        self._by_id[process.id] = self._by_pid[process.pid] = process
        if process.background:
            self._journal.save(process.describe(), process.restart)
        return process

    def _launch_again(self, earlier: Process, request: wire.Json, variables: dict[str, str]) -> Process:
        process = self._launch(request, variables, earlier.output)
        self._finished.remove(earlier)
        return process

    def _new_output(self, request: wire.Json) -> Output:
        return Output(
            self._directory, request["id"], self._output_limit, durable=request.get("background", False)
        )

    def _recall(self) -> None:
        """Put off until it is asked for, so that waking takes no longer after many commands."""
        if self._has_recalled:
            return
        self._has_recalled = True
        earlier = []
        for record in self._journal.load(set(self._by_id)):
            known = record["description"]
            output = self._new_output(known)
            output.restore(record["segments"])
            launched = Launched(known["pid"], known["command"], -1, {})
            earlier.append(
                process := Process(known, launched, 0, output, self._loop, self._buffer, self._trees)
            )
            process.recall(known)
            process.restart = record["restart"]
        self._by_id = {process.id: process for process in earlier} | self._by_id
        self._finished[:0] = earlier

    def _find(self, request: wire.Json) -> Process:
        if request["id"] not in self._by_id:
            self._recall()
        if process := self._by_id.get(request["id"]):
            return process
        raise ProcessNotFoundError(f"The sandbox has no process {request['id']!r}, or no longer keeps it.")

    def _forget_oldest(self) -> None:
        kept_bytes = 0
        counts = {True: 0, False: 0}
        for process in self._finished[::-1]:
            if process.restart and process.reason == "stopped":
                continue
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
            self._journal.forget(process.id)
            self._finished.remove(process)
            del self._by_id[process.id]
