"""Sends a process's output to one connection, from an offset, as fast as the other side takes it."""

from __future__ import annotations

import os

from crannog.guest.connection import Connection
from crannog.guest.loop import HANG_UP, WRITE
from crannog.guest.output import Segment
from crannog.model import wire
from crannog.model.errors import InvalidRequestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.guest.process import Process


_PATIENCE_SECONDS = 0.01


class Reader:
    def __init__(
        self, connection: Connection, process: Process, offset: int, follow: bool, *, eager: bool = True
    ) -> None:
        """One that is not `eager` keeps its first word a moment, so that a quick command takes one trip."""
        output = process.output
        if offset > output.end:
            raise InvalidRequestError(f"The output has {output.end} bytes, so it has no offset {offset}.")
        wanted = offset if offset >= 0 else max(output.end + offset, 0)
        offset = max(wanted, output.first.start)
        self._segment, self._position, header = output.locate(offset)
        start = {"id": process.id, "offset": offset, "dropped": offset - wanted, "end": output.end}
        start["pid"] = process.pid
        self._pending = wire.message(wire.EVENT, start) + header
        self._connection = connection
        self._process = process
        self._file = -1
        self._stop: tuple[Segment, int] | None = None
        self._waiting_for = 0
        self._segment.readers += 1
        process.readers.append(self)
        connection.on_close = self._leave
        self._first_word = None if eager else connection.loop.later(_PATIENCE_SECONDS, self.send)
        if not follow or not process.running:
            self.stop_here()
        elif eager:
            self.send()

    def stop_here(self) -> None:
        """Ends the stream at the output so far. A background child may well write more."""
        last = self._process.output.last
        self._stop = self._stop or (last, last.size)
        self.send()

    def send(self) -> None:
        try:
            finished = self._send_available()
        except BlockingIOError:
            return self._wait_for(WRITE | HANG_UP)
        except OSError:
            return self._connection.close()
        if finished:
            self._connection.on_close = None
            self._leave()
            return self._connection.finish(self._process.describe())
        return self._wait_for(HANG_UP)

    def _send_available(self) -> bool:
        descriptor = self._connection.descriptor
        while self._pending:
            self._pending = self._pending[os.write(descriptor, self._pending) :]
        while True:
            segment = self._segment
            is_last = self._stop is not None and self._stop[0] is segment
            end = self._stop[1] if self._stop and is_last else segment.size
            while self._position < end:
                self._position += self._send_part(descriptor, end)
            if is_last or not segment.next:
                return is_last
            segment.next.readers += 1
            self._segment, self._position = segment.next, 0
            self._release(segment)

    def _send_part(self, descriptor: int, end: int) -> int:
        segment = self._segment
        if not segment.name:
            return os.write(descriptor, segment.memory[self._position : end])
        if self._file < 0:
            self._file = os.open(segment.name, os.O_RDONLY, dir_fd=self._process.output.directory)
        sent = os.sendfile(descriptor, self._file, self._position, end - self._position)
        if not sent:
            raise OSError(f"{segment.name} is shorter than was written")
        return sent

    def _wait_for(self, events: int) -> None:
        if events != self._waiting_for:
            self._waiting_for = events
            self._connection.loop.watch(self._connection.descriptor, events, self._on_ready)

    def _on_ready(self, events: int) -> None:
        if events == WRITE:
            self.send()
        else:
            self._connection.close()

    def _release(self, segment: Segment) -> None:
        segment.readers -= 1
        if self._file >= 0:
            os.close(self._file)
            self._file = -1
        self._process.resume_output()

    def _leave(self) -> None:
        self._connection.loop.cancel(self._first_word)
        self._process.readers.remove(self)
        self._release(self._segment)
