"""Port forwarding. The far end is always the sandbox's own loopback."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator
from typing import Any, cast

import asyncssh
import msgspec

from crannog.api.ssh_server.flow import Flow
from crannog.api.ssh_server.visit import Visit
from crannog.model import wire
from crannog.model.errors import CrannogError
from crannog.model.ports import PortNumber
from crannog.model.tasks import task_group
from crannog.providers.guest_client import validated

MAX_CONNECTIONS = 256  # Of one SSH connection.
MAX_LISTENERS = 64

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_LAST_PORT = 65535
_WINDOW = 1 << 20


class _Listening(msgspec.Struct):
    port: PortNumber


class _Forward(Flow, asyncssh.SSHTCPSession[bytes]):
    """It carries `stream` from when its channel opens, and closes it in any case."""

    def __init__(self, visit: Visit, stream: socket.socket) -> None:
        super().__init__(visit)
        self._stream = stream
        self._opened = asyncio.Event()
        self.task = visit.run(self._carry())
        self.task.add_done_callback(lambda _: stream.close())

    def session_started(self) -> None:
        self._opened.set()

    async def _carry(self) -> None:
        await self._opened.wait()
        try:
            async with task_group() as directions:
                replies = directions.create_task(self._reply())
                await self.copy_to(self._stream)
                # The client may close the channel outright, while the port has nothing to say.
                closing = directions.create_task(self.closed.wait())
                await asyncio.wait([replies, closing], return_when=asyncio.FIRST_COMPLETED)
                replies.cancel()
                closing.cancel()
        finally:
            self.channel.close()

    async def _reply(self) -> None:
        await self.copy_from(self._stream)
        self.channel.write_eof()


class _Listener(asyncssh.SSHListener):
    def __init__(self, port: int, task: asyncio.Task[None]) -> None:
        super().__init__()
        self._port, self._task = port, task

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self._task.cancel()


class Forwarding:
    def __init__(self, visit: Visit, connection: asyncssh.SSHServerConnection) -> None:
        self._visit = visit
        self._connection = connection
        self._room = asyncio.Semaphore(MAX_CONNECTIONS)
        self._listeners: set[asyncio.Task[None]] = set()
        self._audited_ports: set[int] = set()

    async def connect(self, host: str, port: int) -> asyncssh.SSHTCPSession[bytes]:
        """For -L, -D and -W."""
        visit = self._visit
        if host.lower() not in _LOOPBACK_NAMES or not 0 < port <= _LAST_PORT:
            raise _refusal("Only ports of localhost, which is the sandbox, can be forwarded.")
        if self._room.locked():
            raise _refusal(f"One SSH connection forwards up to {MAX_CONNECTIONS} connections at once.")
        with contextlib.ExitStack() as undo:
            await self._room.acquire()
            undo.callback(self._room.release)
            held = contextlib.AsyncExitStack()
            try:
                if port not in self._audited_ports:
                    visit.audit("ssh_forward", port=port)
                    self._audited_ports.add(port)
                tunnel = await held.enter_async_context(
                    visit.control.ports.open_tunnel(visit.principal, visit.sandbox, port)
                )
            except CrannogError as error:
                raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, error.message) from None
            undo.pop_all()
        forward = self._forward(tunnel.stream)
        forward.task.add_done_callback(lambda _: visit.control.in_background(held.aclose()))
        return forward

    async def listen(self, host: str, port: int) -> asyncssh.SSHListener | bool:
        """For -R. Whatever `host` says, a sandbox has only loopback to listen on."""
        visit = self._visit
        if port > _LAST_PORT or len(self._listeners) >= MAX_LISTENERS:
            return False
        bound: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        task = visit.run(self._keep_listening(host, port, bound))
        self._listeners.add(task)
        task.add_done_callback(self._listeners.discard)
        outcomes: list[asyncio.Future[Any]] = [bound, task]
        await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        return _Listener(bound.result(), task) if bound.done() else False

    async def _keep_listening(self, host: str, port: int, bound: asyncio.Future[int]) -> None:
        visit = self._visit
        batches = visit.control.guests.stream(visit.principal, visit.sandbox, "listen", {"port": port})
        with contextlib.suppress(CrannogError):
            async with contextlib.aclosing(cast("AsyncGenerator[list[wire.Frame]]", batches)):
                visit.audit("ssh_listen", port=port)
                chosen = validated((await anext(batches))[0][1], _Listening).port
                bound.set_result(port or chosen)
                while True:
                    await self._accept(host, bound.result())

    async def _accept(self, host: str, port: int) -> None:
        visit = self._visit
        stream = await visit.control.guests.open(visit.principal, visit.sandbox, "accept", {"port": port})
        with stream:
            await self._room.acquire()
            forward = self._forward(stream.dup())
        try:
            await self._connection.create_connection(lambda: forward, host, port, "127.0.0.1", window=_WINDOW)
        except BaseException as error:
            forward.task.cancel()
            if not isinstance(error, asyncssh.ChannelOpenError):  # Nothing listens at the client's end.
                raise

    def _forward(self, stream: socket.socket) -> _Forward:
        """The caller has taken room for it."""
        forward = _Forward(self._visit, stream)
        forward.task.add_done_callback(lambda _: self._room.release())
        return forward


def _refusal(reason: str) -> asyncssh.ChannelOpenError:
    return asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)
