"""Gathers a call's messages. Clients send a process's input as one message, so a few may be large."""

import contextlib
import struct
from collections.abc import AsyncIterator

from crannog.api.calls.parsing import MAX_JSON_BODY
from crannog.api.e2b.route import E2bCall
from crannog.control.resources.slots import Slots
from crannog.model.errors import InvalidRequestError, TooLargeError

ENVELOPE = struct.Struct(">BI")
MAX_MESSAGE = 32 << 20
MAX_LARGE_CALLS = 4  # At once, for each workspace.

_REFUSAL = (
    f"The workspace has {MAX_LARGE_CALLS} calls with messages over {MAX_JSON_BODY >> 20} MiB under way."
)


class Inbox(contextlib.ExitStack):
    """A call that has outgrown an ordinary body holds one of the `large` slots until the block ends."""

    def __init__(self, call: E2bCall, large: Slots) -> None:
        super().__init__()
        self._call, self._large = call, large
        self._is_large = False

    async def whole(self) -> bytearray:
        held = bytearray()
        async for piece in self._call.request.stream():
            self._add(held, piece)
            _require_size(len(held))
        return held

    async def messages(self) -> AsyncIterator[bytearray]:
        held = bytearray()
        async for piece in self._call.request.stream():
            self._add(held, piece)
            for body in take_messages(held):
                yield body
        if held:
            raise InvalidRequestError("The request ends within a message.")

    def _add(self, held: bytearray, piece: bytes) -> None:
        held += piece
        if len(held) > MAX_JSON_BODY and not self._is_large:
            self.enter_context(self._large.taken(self._call.principal.workspace, MAX_LARGE_CALLS, _REFUSAL))
            self._is_large = True


def take_messages(held: bytearray) -> list[bytearray]:
    bodies = []
    while len(held) >= ENVELOPE.size:
        size = ENVELOPE.unpack_from(held)[1]
        _require_size(size)
        if len(held) < (end := ENVELOPE.size + size):
            break
        bodies.append(held[ENVELOPE.size : end])
        del held[:end]
    return bodies


def _require_size(size: int) -> None:
    if size > MAX_MESSAGE:
        raise TooLargeError(f"The message is larger than {MAX_MESSAGE >> 20} MiB.", "Send it in parts.")
