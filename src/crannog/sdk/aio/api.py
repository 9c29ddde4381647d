"""Calls to the API: reaches the server or the daemon, retries what is safe, and raises its errors."""

from __future__ import annotations

import _socket
import json
import struct
import time

from crannog.model import errors, wire
from crannog.model.home import SocketPath, daemon_socket
from crannog.model.version import __version__
from crannog.sdk.aio import runtime
from crannog.sdk.aio.http import AsyncResponse
from crannog.sdk.client import Client, default_client
from crannog.sdk.outage import ATTEMPTS, Outage, lost
from crannog.sdk.replies import error_in_reply, next_page

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from crannog.sdk.aio.http import Body
    from crannog.sdk.client import Connection

    Parse = Callable[[bytes], Any]

_SEND_BUFFER = 1 << 20
_VERSION = f"crannog-version: {__version__}\r\n"
# A connection can die unseen while it is idle. A request that cannot be sent twice takes less of that risk.
_MAX_IDLE_SECONDS = {True: 30, False: 1}


class AsyncApi:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def call(
        self, method: str, path: str, body: Body = b"", *, parse: Parse = json.loads, **options: Any
    ) -> Any:
        """The reply's JSON, or None. Of a list, every page."""
        response = await self.open(method, path, body, whole=True, **options)
        reply = await self._json_in(response, parse)
        while method == "GET" and isinstance(reply, list) and (following := next_page(response.headers)):
            response = await self.open(method, following, whole=True, **options)
            reply += await self._json_in(response, parse)
        return reply

    async def open(
        self,
        method: str,
        path: str,
        body: Body = b"",
        *,
        frames: bool = False,
        whole: bool = False,
        repeatable: bool = False,
        patient: bool = False,
        once: bool = False,
        headers: str = "",
        deadline: float | None = None,
    ) -> AsyncResponse:
        """A request that may have arrived is sent again only if it is a GET or `repeatable`.

        With `whole`, the body has come too. One that is `patient` outlasts a long outage of a server.
        With `once`, a ConnectionError is the caller's to deal with.
        """
        client, server = self.client, self.client.server
        repeatable |= method == "GET"
        outage, replacements = Outage(client, patient=patient), 0
        while True:
            head = self._head(method, path, frames) + headers.encode()
            idle, response = client.take_connection(_MAX_IDLE_SECONDS[repeatable]), None
            try:
                response = AsyncResponse(client, idle or await self._connect(deadline), deadline)
                await self._exchange(response, path, head, body, whole)
                return response
            except errors.DaemonOutdatedError:
                replacements += 1
                if server or replacements == ATTEMPTS or not isinstance(body, bytes | memoryview):
                    raise
                await self.stop_daemon("keep")
            except ConnectionError as error:
                client.close()
                if once:
                    raise
                sent = bool(response and response.sent)
                if sent and not repeatable:
                    raise lost(client, error) from None
                if sent or not idle:
                    await _pause(outage, error, bool(response), deadline)

    def _head(self, method: str, path: str, frames: bool) -> bytes:
        server, accept = self.client.server, wire.MEDIA_TYPE if frames else "application/json"
        prefix, own = (server.address.prefix, server.headers) if server else ("", "host: crannog\r\n")
        return f"{method} {prefix}{path} HTTP/1.1\r\n{own}{_VERSION}accept: {accept}\r\n".encode()

    async def _exchange(
        self, response: AsyncResponse, path: str, head: bytes, body: Body, whole: bool
    ) -> None:
        try:
            await response.exchange(head, body)
            if response.restarted:
                self._tell_of_restart(path.split("/")[3].partition("?")[0], response.headers)
            if self.client.server and response.status < 500:
                self.client.server.has_answered = True
            if response.status >= 300:
                raise error_in_reply(response.status, response.headers, await response.read())
            if whole:
                await response.read()
        except BaseException:
            response.close()
            raise

    async def _json_in(self, response: AsyncResponse, parse: Parse) -> Any:
        text = await response.read()
        try:
            return parse(text or b"null")
        except (ValueError, errors.InvalidRequestError):
            raise errors.UnreachableError(
                f"{self.client.url or 'The daemon'} does not answer as Crannog does.", "Check the address."
            ) from None

    def _tell_of_restart(self, sandbox: str, headers: dict[bytes, bytes]) -> None:
        if reason := headers.get(b"crannog-processes-lost"):
            from urllib.parse import unquote

            return self.client.on_loss(sandbox, unquote(reason))
        return self.client.on_restart(sandbox)

    async def stop_daemon(self, sandboxes: str) -> None:
        """Returns once a local one has ended, or a server has begun to."""
        path = f"/v1/daemon/stop?sandboxes={sandboxes}"
        if self.client.server:
            await self.call("POST", path)
            return
        from crannog.sdk.local_daemon import wait_until_gone

        connection = await self._connect_locally()
        pid = struct.unpack("3i", connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))[0]
        self.client.close()
        self.client.keep_connection(connection)
        await self.call("POST", path)
        await runtime.in_thread(wait_until_gone, pid)
        self.client.close()

    async def _connect(self, deadline: float | None) -> Connection:
        if not self.client.server:
            return await self._connect_locally()
        from crannog.sdk.aio.dial import dial

        return await dial(self.client.server, deadline)

    async def _connect_locally(self) -> _socket.socket:
        started = False
        while True:
            connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
            connection.setblocking(False)
            connection.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _SEND_BUFFER)
            try:
                with SocketPath(daemon_socket(self.client.home)) as path:
                    connection.connect(path)
                return connection
            except BlockingIOError:  # Its backlog is full.
                connection.close()
                await runtime.sleep(0.01)
            except OSError as error:
                connection.close()
                if started:
                    raise lost(self.client, error) from None
                from crannog.sdk.local_daemon import ensure_running

                await runtime.in_thread(ensure_running, self.client.home)
                started = True


def api_of(client: Client | None) -> AsyncApi:
    return AsyncApi(client or default_client())


async def _pause(outage: Outage, error: OSError, was_connected: bool, deadline: float | None) -> None:
    seconds = outage.pause_after(error, was_connected=was_connected)
    if deadline is not None and time.monotonic() + seconds >= deadline:
        await runtime.sleep(max(deadline - time.monotonic(), 0))
        raise TimeoutError
    await runtime.sleep(seconds)
