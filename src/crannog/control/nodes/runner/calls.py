"""The server's calls over one multiplexer, for as long as that lasts."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from typing import NamedTuple

from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.protocol import AboutSandbox, Ask, Channel, Diff, Measure, Request
from crannog.providers.multiplexer.frames import ProtocolError
from crannog.providers.multiplexer.multiplexer import Multiplexer
from crannog.providers.multiplexer.pacing import Throttle

_MAX_UNANSWERED = 50_000
_MESSAGES_PER_SECOND = 5000
_USUAL_BYTES, _NOTICE_BYTES = 256 << 10, 64
_MORE_BYTES: dict[type[Request], int] = {Diff: 64 << 20, Ask: 4 << 20, Measure: 4 << 20}


class Pending(NamedTuple):
    """`reply` gets the answer's kind and bytes, or None if it is given up."""

    number: int
    sandbox_id: str | None
    limit: int
    is_told: bool  # Its caller can do without the answer.
    reply: asyncio.Future[tuple[int, bytes] | None]


class Calls:
    def __init__(self) -> None:
        self.session = secrets.token_hex(16)
        self.multiplexer = Multiplexer()
        self._channel = Channel(self.multiplexer.open(protocol.CALLS))
        self._numbers = itertools.count(1)
        self._pending: dict[int, Pending] = {}

    @property
    def is_full(self) -> bool:
        return len(self._pending) >= _MAX_UNANSWERED

    def begin(self, request: Request, *, is_told: bool) -> Pending:
        number = next(self._numbers)
        self._pending[number] = pending = Pending(
            number,
            request.id if isinstance(request, AboutSandbox) else None,
            _MORE_BYTES.get(type(request), _USUAL_BYTES),
            is_told,
            asyncio.get_running_loop().create_future(),
        )
        self._channel.send(protocol.CALL, number, request)
        return pending

    def cancel(self, pending: Pending) -> None:
        if pending.number in self._pending:
            self._channel.send(protocol.CANCEL, pending.number)

    def give_up(self, which: Callable[[Pending], bool] = lambda _: True) -> None:
        for pending in self._pending.values():
            if not pending.reply.done() and which(pending):
                pending.reply.set_result(None)

    async def listen(self, on_exit: Callable[[str], None]) -> None:
        throttle = Throttle(_MESSAGES_PER_SECOND)
        async for kind, number, payload in self._channel.listen(self._limit_of):
            if kind == protocol.EXITED:
                on_exit(payload.decode(errors="replace").strip('"'))
            elif not (pending := self._pending.pop(number, None)):
                raise ProtocolError("an answer came with no call")
            elif not pending.reply.done():
                pending.reply.set_result((kind, payload))
            await throttle.pay()

    def _limit_of(self, number: int) -> int:
        return self._pending[number].limit if number in self._pending else _NOTICE_BYTES
