"""Keeps one WebSocket open to the server. A runner listens on no port."""

import asyncio
import logging
import random
import secrets
import ssl
import time

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from crannog.control.nodes.runner import protocol
from crannog.control.nodes.runner.protocol import Hello, Welcome
from crannog.daemon.runner.answering import Answering
from crannog.daemon.runner.credentials import Credentials
from crannog.daemon.runner.machine import Machine
from crannog.model import codec
from crannog.model.errors import CrannogError, UnauthenticatedError, UnreachableError
from crannog.model.runners import LINK_PATH, RunnerOptions
from crannog.model.version import __version__
from crannog.providers.multiplexer.frames import ProtocolError
from crannog.providers.multiplexer.multiplexer import MAX_MESSAGE, Pipe

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 3
_OPEN_SECONDS = 10

logger = logging.getLogger(__name__)


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """The credential goes to the address that was given, and to no other."""
        return exc


class Dialler:
    def __init__(
        self, options: RunnerOptions, machine: Machine, credentials: Credentials, token: str | None
    ) -> None:
        self._options = options
        self._machine = machine
        self._credentials = credentials
        self._token = token
        self._process = secrets.token_hex(16)
        self._answering: Answering | None = None
        self._complaint = ""
        self._pause = _FIRST_PAUSE
        self._heard_at = time.monotonic()
        is_tls = options.url.startswith("https:")
        self._tls = ssl.create_default_context(cadata=options.authority) if is_tls else None

    async def run(self) -> None:
        """Raises UnauthenticatedError when the server will not have it."""
        try:
            while True:
                try:
                    await self._visit()
                    if self._options.enrol_only:
                        return
                except (OSError, WebSocketException, UnreachableError) as error:
                    self._complain(error)
                except ProtocolError as error:
                    self._complain(error)
                    await self._forget()
                if time.monotonic() - self._heard_at > protocol.LONG_OUTAGE_SECONDS:
                    await self._forget()
                await asyncio.sleep(self._pause * random.uniform(0.5, 1))
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        finally:
            await self._forget()

    def _complain(self, error: Exception) -> None:
        complaint = f"No link to {self._options.url}: {str(error) or 'no answer in time'}"
        if self._options.enrol_only:
            raise UnreachableError(f"{complaint.rstrip('.')}.")
        if complaint != self._complaint:
            self._complaint = complaint
            logger.warning("%s", complaint)

    async def _visit(self) -> None:
        websocket, secret = await self._open()
        try:
            pipe = pipe_of(websocket)
            welcome = await self._greet(pipe, secret)
            if self._options.enrol_only:
                return
            if not self._answering or self._answering.session != welcome.session:
                await self._forget()
                self._answering = Answering(welcome.session, self._machine)
            logger.warning("Connected to %s as the runner %s", self._options.url, welcome.name)
            self._complaint, self._pause = "", _FIRST_PAUSE
            await self._answering.multiplexer.carry(pipe, welcome.received)
            self._heard_at = time.monotonic()
            logger.warning("The link has broken. Sandboxes go on")
        finally:
            websocket.transport.abort()

    async def _greet(self, pipe: Pipe, secret: str) -> Welcome:
        is_token, answering = secret == self._token, self._answering
        hello = Hello(
            protocol.VERSION,
            __version__,
            self._process,
            answering.session if answering else None,
            answering.multiplexer.received if answering else 0,
            int(self._machine.node.cpus),
            self._machine.node.many_ids,
            self._options.allow_private,
            self._credentials.make() if is_token else None,
            self._machine.node.name,
            self._machine.node.isolation,
        )
        async with asyncio.timeout(_OPEN_SECONDS):
            await pipe.send(codec.encode(hello))
            reply = await pipe.receive()
        try:
            welcome = codec.decode(reply, Welcome)
        except CrannogError:
            raise ProtocolError("its greeting is malformed") from None
        self._credentials.confirm(self._credentials.held[0] if is_token else secret)
        self._token = None
        return welcome

    async def _open(self) -> tuple[ClientConnection, str]:
        """Credentials are tried twice, since a rotation may take hold between two tries."""
        held, refusal = self._credentials.held, UnauthenticatedError("The runner has no credential.")
        for secret in (*held, *filter(None, [self._token]), *held[:-1]):
            try:
                return await self._connect(secret), secret
            except InvalidStatus as error:
                try:
                    answer = codec.decode_error(bytes(error.response.body))
                except CrannogError:  # A proxy's word ends nothing.
                    raise error from None
                if not isinstance(answer, UnauthenticatedError):
                    raise UnreachableError(answer.message) from None
                refusal = answer
        raise refusal

    async def _connect(self, secret: str) -> ClientConnection:
        return await _Connect(
            self._options.url.replace("http", "ws", 1) + LINK_PATH,
            additional_headers={"Authorization": f"Bearer {secret}"},
            ssl=self._tls,
            proxy=True if self._tls else None,  # In the clear, it must not leave this machine.
            compression=None,
            open_timeout=_OPEN_SECONDS,
            ping_interval=None,
            max_size=MAX_MESSAGE,
        )

    async def _forget(self) -> None:
        if answering := self._answering:
            self._answering = None
            await answering.close()


def pipe_of(websocket: ClientConnection) -> Pipe:
    async def send(message: bytes) -> None:
        try:
            await websocket.send(message)
        except ConnectionClosed as error:
            raise _closed(error) from None

    async def receive() -> bytes:
        try:
            return await websocket.recv(decode=False)
        except ConnectionClosed as error:
            raise _closed(error) from None

    return Pipe(send, receive)


def _closed(error: ConnectionClosed) -> ConnectionError:
    return ConnectionResetError((error.rcvd and error.rcvd.reason) or "the connection was closed")
