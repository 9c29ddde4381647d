"""One stream of a multiplexer: a non-blocking unix socket, and the credit in each direction."""

import asyncio
import contextlib
import select
import socket
from collections import deque
from typing import Protocol

from crannog.providers.multiplexer import frames
from crannog.providers.multiplexer.frames import ProtocolError

# A window grows as its reader keeps up, so one that nobody reads holds little.
_FIRST_WINDOW, _WIDEST_WINDOW = 128 << 10, 4 << 20
_PIECE_COST = 64  # Or single bytes would take far more memory than their window.


class Carrier(Protocol):
    def post(self, kind: int, number: int, payload: bytes = b"") -> None: ...

    def give_turn(self, stream: "Stream") -> None: ...

    def forget(self, stream: "Stream") -> None: ...


class Stream:
    def __init__(self, carrier: Carrier, number: int, target: str, end: socket.socket) -> None:
        self.number, self.target = number, target
        self.in_flight = 0
        self._carrier = carrier
        self._end = end
        self._loop = asyncio.get_running_loop()
        self._credit = self._window = self._granted = _FIRST_WINDOW
        self._delivered = 0
        self._inbox: deque[memoryview | bytes] = deque()
        self._is_starved = self._has_ended = self._is_closed = False
        self._last_word = 0  # END or CLOSE, once it has been heard.

    def take_turn(self, most: int) -> None:
        if self._is_closed or self._last_word == frames.CLOSE:
            return None
        if (wanted := min(most, self._credit - _PIECE_COST)) <= 0:
            self._is_starved = True
            return None
        try:
            data = self._end.recv(wanted)
        except BlockingIOError:
            return self._loop.add_reader(self._end.fileno(), self._on_readable)
        except OSError:
            data = b""
        if data:
            self._credit -= len(data) + _PIECE_COST
            self._carrier.post(frames.DATA, self.number, data)
            return self._carrier.give_turn(self)
        self._has_ended = True
        if not self.close_if_abandoned():
            self._carrier.post(frames.END, self.number)
        return None

    def close_if_abandoned(self) -> bool:
        """A socket that has ended its output does not say when it is closed altogether."""
        if not self._has_ended or self._is_closed:
            return False
        (poll := select.poll()).register(self._end, 0)
        if is_abandoned := bool(poll.poll(0)):
            self.abort()
        return is_abandoned

    def hear(self, kind: int, payload: memoryview) -> None:
        if kind == frames.CREDIT:
            self._credit = min(self._credit + frames.count_in(payload), _WIDEST_WINDOW)
            if self._is_starved:
                self._is_starved = False
                self._carrier.give_turn(self)
            return
        if self._last_word >= kind:
            raise ProtocolError("a stream goes on after its end")
        was_waiting = bool(self._inbox)
        if kind == frames.DATA:
            self._granted -= len(payload) + _PIECE_COST
            if self._granted < 0:
                raise ProtocolError("a stream passes its window")
            self._inbox.append(payload)
        else:
            self._last_word = kind
        if kind == frames.CLOSE:  # Whoever is still writing must turn to reading what is left.
            self._loop.remove_reader(self._end.fileno())
            self._end.shutdown(socket.SHUT_RD)
        if not was_waiting:
            self._deliver()
        if kind == frames.DATA and self._inbox:  # A view would keep its whole message.
            self._inbox[-1] = bytes(self._inbox[-1])

    def abort(self) -> None:
        if not self._is_closed:
            self._carrier.post(frames.CLOSE, self.number)
            self.close()

    def close(self) -> None:
        self._is_closed = True
        self._loop.remove_reader(self._end.fileno())
        self._loop.remove_writer(self._end.fileno())
        self._end.close()
        self._inbox.clear()
        self._carrier.forget(self)

    def _on_readable(self) -> None:
        self._loop.remove_reader(self._end.fileno())
        self._carrier.give_turn(self)

    def _on_writable(self) -> None:
        self._loop.remove_writer(self._end.fileno())
        self._deliver()

    def _deliver(self) -> None:
        while self._inbox:
            piece = self._inbox[0]
            try:
                sent = self._end.send(piece)
            except BlockingIOError:
                self._loop.add_writer(self._end.fileno(), self._on_writable)
                break
            except OSError:  # Its reader has left, but may have answered first.
                sent = len(piece)
            self._delivered += sent
            if sent < len(piece):
                self._inbox[0] = memoryview(piece)[sent:]
            else:
                self._delivered += _PIECE_COST
                self._inbox.popleft()
        if self._last_word == frames.CLOSE and not self._inbox:
            self.close()
        elif self._last_word == frames.END and not self._inbox:
            with contextlib.suppress(OSError):
                self._end.shutdown(socket.SHUT_WR)
            self.close_if_abandoned()
        elif self._delivered >= self._window // 4 and not self._last_word:
            growth = min(self._delivered, _WIDEST_WINDOW - self._window)
            credit, self._delivered = self._delivered + growth, 0
            self._window += growth
            self._granted += credit
            self._carrier.post(frames.CREDIT, self.number, frames.COUNT.pack(credit))
