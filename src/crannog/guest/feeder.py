"""Copies one connection's data into a process's input, no faster than the process reads it."""

from __future__ import annotations

import os

from crannog.guest.connection import Connection
from crannog.guest.loop import HANG_UP, READ, WRITE
from crannog.model import wire
from crannog.model.errors import ConflictError, InvalidRequestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.guest.confinement import Confinement
    from crannog.guest.process import Process

_MAX_WRITERS = 256


class Feeder:
    def __init__(
        self, connection: Connection, process: Process, request: wire.Json, confinement: Confinement
    ) -> None:
        self._confinement = confinement
        self._connection = connection
        self._process = process
        self._close = request["close"]
        self._writer: str | None = request.get("writer")
        self._offset: int = request.get("offset", 0)
        self._decoder = wire.Decoder()
        self._pending = b""
        self._complete = False
        if self._writer and self._offset > process.written.get(self._writer, 0):
            raise InvalidRequestError(f"The input of process {process.id} cannot go on without a gap.")
        if process.stdin < 0 and self._writer not in process.written:
            raise self._refusal()
        # Its own number, so that epoll can watch it for each feeder.
        self._input = os.dup(process.stdin) if process.stdin >= 0 else -1
        process.feeders.append(self)
        connection.on_close = self._leave
        self._advance()

    def outlive_process(self) -> None:
        """The process may have ended on reading all there was, so only further data is an error."""
        self._close_input()
        self._skip_repeated()
        if self._pending:
            self._refuse()

    def _refuse(self) -> None:
        self._leave()
        self._connection.fail(self._refusal())

    def _refusal(self) -> ConflictError:
        return ConflictError(f"The input of process {self._process.id} is closed.")

    def _advance(self, _events: int = 0) -> None:
        connection, loop = self._connection, self._connection.loop
        try:
            self._skip_repeated()
            while self._pending:
                self._pass(self._write())
        except BlockingIOError:
            loop.watch(connection.descriptor, HANG_UP, lambda _: connection.close())
            return loop.watch(self._input, WRITE, self._advance)
        except OSError:
            return self._refuse()
        loop.forget(self._input)
        if not self._complete:
            return loop.watch(connection.descriptor, READ, self._receive)
        self._leave()
        if self._close:
            self._process.close_input()
        return connection.finish({})

    def _write(self) -> int:
        if self._process.is_terminal:
            return self._confinement.type_in(self._process.pid, self._input, self._pending)
        return os.write(self._input, self._pending)

    def _skip_repeated(self) -> None:
        """An earlier try may have written some of it, and may even be at it still."""
        if self._writer:
            ahead = self._process.written.get(self._writer, 0) - self._offset
            self._pass(min(max(ahead, 0), len(self._pending)))

    def _pass(self, count: int) -> None:
        self._pending = self._pending[count:]
        self._offset += count
        if self._writer:
            written = self._process.written
            written[self._writer] = max(written.pop(self._writer, 0), self._offset)
            if len(written) > _MAX_WRITERS:
                del written[next(iter(written))]

    def _receive(self, _events: int) -> None:
        try:
            chunk = os.read(self._connection.descriptor, 1 << 16)
        except OSError:
            chunk = b""
        if not chunk:
            return self._connection.close()
        frames = self._decoder.feed(chunk)
        self._pending = b"".join([data for kind, data in frames if kind == wire.DATA])
        self._complete = any(kind == wire.END for kind, _ in frames)
        if self._pending:
            self._process.at_line_start = self._pending.endswith((b"\n", b"\r"))
        if self._complete and self._close and self._process.is_terminal and self._process.running:
            # A terminal cannot be half closed. Ctrl+D ends its input, once an open line is handed over.
            self._pending += b"\x04" if self._process.at_line_start else b"\x04\x04"
        return self._advance()

    def _leave(self) -> None:
        self._connection.on_close = None
        self._close_input()
        self._process.feeders.remove(self)

    def _close_input(self) -> None:
        if self._input >= 0:
            self._connection.loop.forget(self._input)
            os.close(self._input)
            self._input = -1
