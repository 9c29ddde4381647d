"""Crannog's own end of a process in a sandbox, which may outlive the daemon that started it."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from crannog.control.nodes.fleet import Fleet
from crannog.model import wire
from crannog.model.commands import OutputStart, ProcessInfo
from crannog.model.errors import CommandInterruptedError, TooLargeError, cut_off
from crannog.providers.guest_client import GuestCall, GuestGoneError, in_pieces, read_error, validated

MAX_LINE = 16 << 20

_KEPT_ERRORS = 4096


class ProcessLink:
    """It neither wakes the sandbox nor counts as a use. A stop raises CommandInterruptedError."""

    def __init__(self, fleet: Fleet, sandbox_id: str, process_id: str, *, is_patient: bool = False) -> None:
        """A patient one waits for a process that is hibernated, as any does for one that is frozen."""
        self._is_patient = is_patient
        self.sandbox_id, self.process_id = sandbox_id, process_id
        self.ending: ProcessInfo | None = None
        self.errors = b""  # The end of what `lines` has seen on standard error.
        self._fleet = fleet

    async def ask(self, operation: str, **arguments: Any) -> ProcessInfo:
        """`start` or `describe`."""
        while True:
            async with self._connected() as call:
                await call.begin(operation, {"id": self.process_id, **arguments})
                return await call.result(ProcessInfo)

    async def signal(self, number: int) -> None:
        while True:
            async with self._connected() as call:
                await call.begin("signal", {"id": self.process_id, "signal": number})
                await call.result(object)
                return

    async def write(self, data: bytes, once_as: str | None = None) -> None:
        """The process gets the data of one `once_as` only once, however often it is written."""
        # No name is made up for other writes: the guest remembers few, and would forget the ones that matter.
        await self._input(data, close=False, writer=once_as)

    async def end_input(self) -> None:
        await self._input(b"", close=True, writer=None)

    async def _input(self, data: bytes, **request: object) -> None:
        while True:
            async with self._connected() as call:
                await call.begin("input", {"id": self.process_id, **request})
                await call.upload(in_pieces(data))
                await call.result(object)
                return

    async def output(self, offset: int) -> AsyncIterator[tuple[int, bytes, int]]:
        """Each piece's kind, bytes and the offset after it, until the process ends and `ending` is set."""
        while True:
            async with self._connected() as call:
                await call.begin("output", {"id": self.process_id, "offset": offset, "follow": True})
                while True:
                    for kind, data in await call.receive():
                        if kind <= wire.STDERR:
                            yield kind, bytes(data), (offset := offset + len(data))
                        elif kind == wire.EVENT:
                            offset = validated(data, OutputStart).offset
                        elif kind == wire.ERROR:
                            raise read_error(data)
                        else:
                            self.ending = validated(data, ProcessInfo)
                            return

    async def lines(self, offset: int) -> AsyncIterator[tuple[bytes, int]]:
        """Each line of standard output, and the offset after it."""
        held = bytearray()
        async for kind, data, end in self.output(offset):
            if kind == wire.STDERR:
                self.errors = (self.errors + data)[-_KEPT_ERRORS:]
                continue
            *whole, rest = data.split(b"\n")
            position = end - len(data)
            for piece in whole:
                yield bytes(held) + piece, (position := position + len(piece) + 1)
                held.clear()
            held += rest
            if len(held) > MAX_LINE:
                raise TooLargeError(f"The process wrote a line of more than {MAX_LINE >> 20} MiB.")

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[GuestCall]:
        """If only the stream was cut off, and not the sandbox, the block is left to be tried again."""
        await self._fleet.until_reachable(self.sandbox_id, through_sleep=self._is_patient)
        epoch = self._fleet.epoch_of(self.sandbox_id)
        try:
            stream = self._fleet.connect(self.sandbox_id)
        except (ConnectionError, FileNotFoundError):
            raise cut_off() from None
        except BlockingIOError:
            raise CommandInterruptedError("The sandbox has too many calls waiting.") from None
        try:
            with GuestCall(stream) as call:
                yield call
        except GuestGoneError:
            if self._fleet.epoch_of(self.sandbox_id) == epoch:
                raise cut_off() from None
