"""One command, from its start until its record is forgotten."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time

from crannog.guest.bursts import REST_SECONDS, Burst
from crannog.guest.launch import Launched
from crannog.guest.loop import READ, Loop, Timer
from crannog.guest.output import Output
from crannog.guest.trees import Trees
from crannog.model import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.guest.connection import Connection
    from crannog.guest.feeder import Feeder
    from crannog.guest.reader import Reader

_DEFAULT_PIPE = 1 << 16
_LARGEST_PIPE = 1 << 20
_END_SECONDS = 0.001
_MAX_SHOWN_ARGUMENT = 1024


class Process:
    def __init__(
        self,
        request: wire.Json,
        launched: Launched,
        tag: int,
        output: Output,
        loop: Loop,
        buffer: memoryview,
        trees: Trees,
    ) -> None:
        self.id: str = request["id"]
        self.pid = launched.pid
        self.tag = tag
        self.output = output
        self.stdin = launched.stdin
        self.is_terminal = bool(request.get("terminal"))
        self.background: bool = request.get("background", False)
        self.listed = not request.get("unlisted")
        self.restart = request if request.get("restart") else None
        self.label: str | None = request.get("label")
        self.given: wire.Json = request.get("given", {})  # Shown while it runs, and never written down.
        self.at_line_start = True
        self.running = True
        self.reason: str | None = None
        self.events_at_start = b""
        self.readers: list[Reader] = []
        self.feeders: list[Feeder] = []
        self.written: dict[str, int] = {}  # How much input each of the latest writers has given.
        self.waiters: list[Connection] = []
        self.streams = launched.outputs
        self._loop = loop
        self._buffer = buffer
        self._trees = trees
        self._command = [argument[:_MAX_SHOWN_ARGUMENT] for argument in launched.argv[:64]]
        self._started_at = time.time()
        self._status = 0
        self._small_pipes = set(self.streams)
        self._held_back = True
        self._burst = Burst()
        self._deadline: Timer | None = None
        if request.get("timeout") is not None:
            end = self.signal_alone if self.given else self.signal
            self._deadline = loop.later(request["timeout"], lambda: end(signal.SIGKILL, "timeout"))
        self.resume_output()

    def describe(self) -> wire.Json:
        description = {
            "id": self.id,
            "pid": self.pid,
            "command": self._command,
            "terminal": self.is_terminal,
            "background": self.background,
            "started_at": self._started_at,
            "output_bytes": self.output.end,
        }
        if self.running:
            return description
        code = os.waitstatus_to_exitcode(self._status)
        ending = {"exit_code": code} if code >= 0 else {"exit_code": 128 - code, "signal": -code}
        return description | ending | {"reason": self.reason}

    def recall(self, description: wire.Json) -> None:
        """Becomes a process of an earlier start. One that has no ending went down with its sandbox."""
        self.running, self._started_at = False, description["started_at"]
        self.reason = description.get("reason", "stopped")
        self._status = description.get("signal") or description.get("exit_code", 128 + signal.SIGKILL) << 8

    def signal(self, number: int, reason: str | None) -> None:
        if self.running:
            self.reason = self.reason or reason
            if self._trees.tag_of(self.pid) != self.tag:  # So new that it has not taken its tag yet.
                os.kill(self.pid, number)
        if self.tag:  # One from an earlier start has none.
            self._trees.signal(self.tag, number)

    def signal_alone(self, number: int, reason: str | None) -> None:
        if self.running:
            self.reason = self.reason or reason
            os.kill(self.pid, number)

    def exited(self, status: int) -> None:
        self._loop.cancel(self._deadline)
        for descriptor in list(self.streams):
            # Take what the command left in the pipe, and not what a background child goes on to write.
            allowance = _LARGEST_PIPE
            while allowance > 0 and (count := self._read(descriptor)):
                allowance -= count
        self.running, self._status, self.given = False, status, {}
        if status == 0 and self.reason != "stopped":
            self.reason = None
        self.close_input()
        for feeder in list(self.feeders):
            feeder.outlive_process()
        for reader in list(self.readers):
            reader.stop_here()
        for waiter in list(self.waiters):
            waiter.finish(self.describe())

    def close_input(self) -> None:
        if self.stdin >= 0 and not (self.is_terminal and self.running):
            os.close(self.stdin)
            self.stdin = -1

    def resume_output(self) -> None:
        if self._held_back and self.output.make_room():
            self._held_back = False
            self._burst.note_wait()
            for descriptor in self.streams:
                self._watch(descriptor)

    def _watch(self, descriptor: int) -> None:
        self._loop.watch(descriptor, READ, lambda _: self._on_output(descriptor))

    def _on_output(self, descriptor: int) -> None:
        self._burst.note_output()
        count = self._read(descriptor)
        if count >= _DEFAULT_PIPE and descriptor in self._small_pipes:
            self._small_pipes.remove(descriptor)
            with contextlib.suppress(OSError):  # The user's allowance of pipe memory may be used up.
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _LARGEST_PIPE)
        if self.output.end == count < _DEFAULT_PIPE and self.stdin < 0:
            # Most commands end right after their first word, and both can then go in one trip.
            self._loop.later(_END_SECONDS, self._send_to_readers)
        else:
            self._send_to_readers()
        self._burst.note_wait()
        if rests := self._burst.calls_for_rest(count):
            self._loop.later(REST_SECONDS, self.resume_output)
        if not self.output.make_room() or rests:
            self._held_back = True
            for stream in self.streams:
                self._loop.forget(stream)

    def _send_to_readers(self) -> None:
        for reader in list(self.readers):
            reader.send()

    def _read(self, descriptor: int) -> int:
        is_bulk = descriptor not in self._small_pipes
        if is_bulk and (count := self.output.splice(self.streams[descriptor], descriptor, _LARGEST_PIPE)):
            return count
        try:
            count = os.readv(descriptor, (self._buffer,))
        except BlockingIOError:
            return 0
        except OSError:  # A terminal ends with EIO.
            count = 0
        if count:
            self.output.append(self.streams[descriptor], self._buffer[:count])
            return count
        self.end_stream(descriptor)
        return 0

    def end_stream(self, descriptor: int) -> None:
        self._loop.forget(descriptor)
        os.close(descriptor)
        del self.streams[descriptor]
        if not self.streams:
            self.output.close()
