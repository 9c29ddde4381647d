"""The server's end of one runner's link, through all its connections. No wait for the runner is endless."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterator
from typing import Any, Protocol

from crannog.control.nodes.base import PATIENCE_SECONDS
from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.calls import Calls, Pending
from crannog.control.nodes.runner.protocol import AboutSandbox, Hello, Request, Welcome
from crannog.model import codec
from crannog.model.errors import (
    ConflictError,
    CrannogError,
    ProviderOfflineError,
    SandboxFailedError,
    SandboxNotRunningError,
    from_wire,
)
from crannog.providers.multiplexer.frames import ProtocolError
from crannog.providers.multiplexer.multiplexer import Pipe

ANSWER_SECONDS = 60

_TOLD_SECONDS = 5
_DELETION_SECONDS = 2
_CLOSING_SECONDS = 15
_MAX_ERROR_TEXT = 2000

logger = logging.getLogger(__name__)


class Owner(Protocol):
    name: str
    epoch: int
    online: asyncio.Event

    def offline_error(self) -> CrannogError: ...

    def on_connected(self) -> None: ...

    def on_exit(self, sandbox_id: str) -> None: ...


class Link:
    def __init__(self, owner: Owner) -> None:
        self.is_stale = True  # Something may have been lost, so the runner must be made to agree again.
        self._owner = owner
        self._calls: Calls | None = None
        self._process = ""
        self._listening: asyncio.Task[None] | None = None
        self._carrying: asyncio.Task[None] | None = None
        self._outage_timers: list[asyncio.TimerHandle] = []
        self._is_away = self._is_closing = False
        self._doomed: set[str] = set()

    @property
    def is_connected(self) -> bool:
        return bool(self._carrying)

    @property
    def epoch(self) -> int:
        return self._owner.epoch

    def check(self, hello: Hello) -> None:
        if self._is_closing:
            raise ConflictError("The server is stopping.")
        if self._carrying and hello.process != self._process:
            raise ConflictError(f"Another process is connected as the runner {self._owner.name}.")

    async def serve(self, hello: Hello, pipe: Pipe) -> None:
        """Until the connection ends."""
        while earlier := self._carrying:  # Two must never work on one multiplexer.
            self._disconnect()
            epoch = self.epoch
            await asyncio.wait([earlier])
            if epoch != self.epoch:  # Its credential may have been revoked meanwhile.
                return
        is_resumed = bool(self._calls and self._calls.session == hello.session)
        if not is_resumed:
            self.reset()
            self._calls, self._process = Calls(), hello.process
            self._listening = asyncio.create_task(self._listen(self._calls))
        self._stop_timers()
        self._carrying = carrying = asyncio.create_task(self._carry(pipe, hello.received * is_resumed))
        try:
            self._owner.on_connected()
            await asyncio.wait([carrying])
        finally:
            if self._carrying is carrying:
                self._disconnect()

    def reset(self) -> None:
        """Every stream and call breaks, and the runner must dial again."""
        calls, self._calls, self.is_stale = self._calls, None, True
        self._disconnect()
        self._stop_timers()
        if calls and self._listening:
            self._owner.epoch += 1
            self._listening.cancel()
            calls.give_up()
            calls.multiplexer.close()

    def wind_up(self) -> None:
        self._is_closing = True
        asyncio.get_running_loop().call_later(_CLOSING_SECONDS * self.is_connected, self.reset)

    @contextlib.contextmanager
    def deleting(self, sandbox_id: str) -> Iterator[None]:
        def doom() -> None:
            self._doomed.add(sandbox_id)
            if self._calls:
                self._calls.give_up(lambda pending: pending.sandbox_id == sandbox_id)
                self._calls.multiplexer.abort(sandbox_id)

        timer = asyncio.get_running_loop().call_later(_DELETION_SECONDS, doom)
        try:
            yield
        finally:
            timer.cancel()
            if not self.is_connected:
                doom()
            self._doomed.discard(sandbox_id)

    def open(self, target: str) -> socket.socket:
        if not self._calls or self._is_away or target in self._doomed:
            raise ConnectionRefusedError
        return self._calls.multiplexer.open(target)

    async def call(self, request: Request, kind: Any = None, seconds: float = ANSWER_SECONDS) -> Any:
        """A short outage only delays it."""
        about = request.id if isinstance(request, AboutSandbox) else None
        is_hopeless = self._is_away or about in self._doomed
        calls, pending, reply = self._calls, None if is_hopeless else self._begin(request), None
        if calls and pending:
            try:
                async with asyncio.timeout(seconds):
                    reply = await pending.reply
            except TimeoutError:
                if self.is_connected:
                    logger.warning("The runner %s does not answer", self._owner.name)
                    self.reset()
                    raise ProviderOfflineError(f"The runner {self._owner.name} does not answer.") from None
            finally:
                if not reply:
                    calls.cancel(pending)
        if reply:
            return self._read(*reply, kind)
        if about in self._doomed:
            raise SandboxNotRunningError("The sandbox is being deleted.")
        self.is_stale = True
        raise self._owner.offline_error()

    def post(self, request: Request) -> None:
        """It arrives, or else the runner is made to agree when it is back."""
        self._begin(request, is_told=True)

    async def tell(self, request: Request, kind: Any = None) -> Any:
        """As `post`, but it gives the answer if that comes soon, and otherwise None."""
        pending = self._begin(request, is_told=True)
        if pending and self.is_connected and pending.sandbox_id not in self._doomed:
            try:
                async with asyncio.timeout(_TOLD_SECONDS):
                    reply = await pending.reply
                return reply and self._read(*reply, kind)
            except (TimeoutError, CrannogError) as error:
                logger.warning(
                    "The runner %s failed at %s: %r", self._owner.name, type(request).__name__, error
                )
        return None

    def _begin(self, request: Request, *, is_told: bool = False) -> Pending | None:
        if self._calls and self._calls.is_full:
            self.reset()
        return self._calls.begin(request, is_told=is_told) if self._calls else None

    def _read(self, outcome: int, payload: bytes, kind: Any) -> Any:
        try:
            answer = codec.decode(payload, kind if outcome == protocol.ANSWER else codec.ErrorBody)
        except CrannogError as error:
            raise SandboxFailedError(
                f"The runner {self._owner.name} sent a malformed answer: {error.message[:200]}"
            ) from None
        if outcome == protocol.ANSWER:
            return answer
        message = f"On the runner {self._owner.name}: {answer.message[:_MAX_ERROR_TEXT]}"
        raise from_wire(answer.code[:64], message, answer.hint[:_MAX_ERROR_TEXT])

    async def _carry(self, pipe: Pipe, their_received: int) -> None:
        calls = self._calls
        assert calls
        with self._holding_to_protocol(), contextlib.suppress(ConnectionError):
            await pipe.send(
                codec.encode(Welcome(self._owner.name, calls.session, calls.multiplexer.received))
            )
            await calls.multiplexer.carry(pipe, their_received)

    async def _listen(self, calls: Calls) -> None:
        with self._holding_to_protocol():
            await calls.listen(self._owner.on_exit)
            self.reset()

    @contextlib.contextmanager
    def _holding_to_protocol(self) -> Iterator[None]:
        try:
            yield
        except ProtocolError as error:
            logger.warning("The runner %s is cut off: %s", self._owner.name, error)
            self.reset()

    def _disconnect(self) -> None:
        self._owner.online.clear()
        if carrying := self._carrying:
            self._carrying = None
            carrying.cancel()
            if self._calls:
                self._calls.give_up(lambda pending: pending.is_told)
                later = asyncio.get_running_loop().call_later
                self._outage_timers = [
                    later(PATIENCE_SECONDS, self._give_up),
                    later(0 if self._is_closing else protocol.LONG_OUTAGE_SECONDS, self.reset),
                ]

    def _give_up(self) -> None:
        self._is_away = True
        if self._calls:
            self._calls.give_up()

    def _stop_timers(self) -> None:
        self._is_away = False
        while self._outage_timers:
            self._outage_timers.pop().cancel()
