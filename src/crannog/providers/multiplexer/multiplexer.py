"""Streams take turns on a pipe. Frames are kept until acknowledged, so another pipe can take over."""

import asyncio
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from crannog.model.tasks import task_group, ungrouped
from crannog.providers.multiplexer import frames
from crannog.providers.multiplexer.frames import ProtocolError
from crannog.providers.multiplexer.pacing import LARGE, Allowance, Throttle
from crannog.providers.multiplexer.stream import Stream

MAX_MESSAGE = 1 << 20
MAX_STREAMS = 16384
HEARTBEAT_SECONDS = 2
MISSED_HEARTBEATS = 4

_FULL_MESSAGE = 256 << 10
_QUIET_BYTES = 2048  # A stream with less than this on its way does not wait for bulk to get through.
_MAX_KEPT_BYTES, _MAX_KEPT_FRAMES = 64 << 20, 200_000
_FRAMES_PER_SECOND = 50_000
_SOCKET_BUFFER = 1 << 20


class Pipe(NamedTuple):
    """Whole messages. Each function raises ConnectionError once it is broken."""

    send: Callable[[bytes], Awaitable[None]]
    receive: Callable[[], Awaitable[bytes]]


class _Frame(NamedTuple):
    header: bytes
    payload: bytes
    stream: int


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    for end in pair:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
    return pair


class Multiplexer:
    """One end opens streams. The other has `accept`, which gives a socket for a target or raises OSError."""

    def __init__(self, accept: Callable[[str], socket.socket] | None = None) -> None:
        self.received = 0
        self._accept = accept
        self._streams: dict[int, Stream] = {}
        self._last_number = 0
        self._turns: deque[Stream] = deque()
        self._held_back: list[Stream] = []
        self._unsent: deque[_Frame] = deque()
        self._kept: deque[tuple[_Frame, float]] = deque()  # Each with when it was sent.
        self._acknowledged = 0
        self._in_flight = self._unsent_bytes = 0
        self._owed = 0  # Bytes that were received and not yet acknowledged.
        self._silent_beats = 0
        self._allowance = Allowance()
        self._throttle = Throttle(_FRAMES_PER_SECOND)
        self._has_work = asyncio.Event()

    def open(self, target: str) -> socket.socket:
        """If the other end cannot connect it, the stream just ends."""
        if len(self._streams) >= MAX_STREAMS:
            raise BlockingIOError
        theirs, ours = socket_pair()
        self._last_number += 1
        self._add(self._last_number, target, ours)
        self.post(frames.OPEN, self._last_number, target.encode())
        return theirs

    def abort(self, target: str) -> None:
        for stream in [each for each in self._streams.values() if each.target == target]:
            stream.abort()

    def close(self) -> None:
        """Every stream ends."""
        self._accept = None
        for stream in list(self._streams.values()):
            stream.close()

    async def carry(self, pipe: Pipe, their_received: int) -> None:
        """Until the pipe breaks or falls silent. The ends must first have told each other `received`."""
        self._acknowledge(their_received)
        self._unsent.extendleft(frame for frame, _ in reversed(self._kept))
        self._kept.clear()
        self._unsent_bytes, self._silent_beats, self._allowance = self._in_flight, 0, Allowance()
        self._has_work.set()
        with ungrouped(ProtocolError):
            try:
                async with task_group() as tasks:
                    for work in (self._send(pipe), self._receive(pipe), self._beat()):
                        tasks.create_task(work)
            except* ConnectionError:
                pass

    def post(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._unsent.append(_Frame(frames.HEADER.pack(kind, number, len(payload)), payload, number))
        if stream := self._streams.get(number):
            stream.in_flight += len(payload)
        self._in_flight += len(payload)
        self._unsent_bytes += len(payload)
        self._has_work.set()

    def give_turn(self, stream: Stream) -> None:
        self._turns.append(stream)
        self._has_work.set()

    def forget(self, stream: Stream) -> None:
        del self._streams[stream.number]

    def _add(self, number: int, target: str, end: socket.socket) -> None:
        self._streams[number] = stream = Stream(self, number, target, end)
        self.give_turn(stream)

    async def _send(self, pipe: Pipe) -> None:
        while True:
            await self._has_work.wait()
            self._take_turns()
            parts, size, now = [frames.COUNT.pack(self.received)], 0, time.monotonic()
            while self._unsent and size < _FULL_MESSAGE:
                self._kept.append((frame := self._unsent.popleft(), now))
                parts += frame.header, frame.payload
                size += len(frame.header) + len(frame.payload)
                self._unsent_bytes -= len(frame.payload)
            if not (self._unsent or self._turns):
                self._has_work.clear()
            if size or self._owed >= LARGE:
                self._owed = 0
                await pipe.send(b"".join(parts))
                await asyncio.sleep(0)  # A pipe that is never full would leave no time for anything else.

    def _take_turns(self) -> None:
        while self._turns and self._unsent_bytes < _FULL_MESSAGE:
            stream = self._turns.popleft()
            if self._in_flight < self._allowance.bytes:
                stream.take_turn(self._allowance.piece)
            elif stream.in_flight < _QUIET_BYTES:
                stream.take_turn(_QUIET_BYTES)
            else:
                self._held_back.append(stream)

    async def _receive(self, pipe: Pipe) -> None:
        while True:
            message, before = await pipe.receive(), self.received
            self._silent_beats = 0
            self._acknowledge(frames.count_in(message))
            for kind, number, payload in frames.frames_in(message):
                self.received += 1
                if kind == frames.OPEN:
                    self._connect(number, payload)
                elif stream := self._streams.get(number):  # Or this end has just closed it.
                    stream.hear(kind, payload)
            self._owed += len(message) - frames.COUNT.size
            if self._owed >= LARGE:
                self._has_work.set()
            await self._throttle.pay(self.received - before + 1)

    def _connect(self, number: int, name: memoryview) -> None:
        if not self._accept or number <= self._last_number:
            raise ProtocolError("a stream was opened out of turn")
        self._last_number, target = number, bytes(name).decode(errors="replace")
        try:
            if len(self._streams) >= MAX_STREAMS:
                raise BlockingIOError
            self._add(number, target, self._accept(target))
        except OSError:
            self.post(frames.CLOSE, number)

    def _acknowledge(self, count: int) -> None:
        if not 0 <= count - self._acknowledged <= len(self._kept):
            raise ProtocolError("frames were acknowledged that were not sent")
        if count == self._acknowledged:
            return
        before, round_trip = self._in_flight, 0.0
        for _ in range(count - self._acknowledged):
            frame, sent_at = self._kept.popleft()
            if stream := self._streams.get(frame.stream):
                stream.in_flight -= len(frame.payload)
            self._in_flight -= len(frame.payload)
            if len(frame.payload) >= LARGE:
                round_trip = time.monotonic() - sent_at
        self._acknowledged = count
        if round_trip:
            self._allowance.note(before - self._in_flight, round_trip, before)
        while self._held_back:
            self.give_turn(self._held_back.pop(0))

    async def _beat(self) -> None:
        """Beats are counted, not seconds, so a pause of this very process is not taken for silence."""
        while self._silent_beats < MISSED_HEARTBEATS:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._silent_beats += 1
            self._owed = max(self._owed, LARGE)
            self._has_work.set()
            for stream in list(self._streams.values()):
                stream.close_if_abandoned()
            if self._in_flight > _MAX_KEPT_BYTES or len(self._kept) + len(self._unsent) > _MAX_KEPT_FRAMES:
                raise ProtocolError("frames are not being acknowledged")
        raise ConnectionAbortedError
