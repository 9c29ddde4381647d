"""Calls to the API: finds or starts the daemon, retries what is safe, and raises the server's errors."""

from __future__ import annotations

import _socket
import json
import struct

from crannog.model import errors, wire
from crannog.model.home import SocketPath, daemon_socket
from crannog.model.version import __version__
from crannog.sdk.aio import runtime
from crannog.sdk.aio.http import AsyncResponse
from crannog.sdk.client import Client, default_client

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from crannog.sdk.aio.http import Body

ATTEMPTS = 3
_SEND_BUFFER = 1 << 20
_HEADERS = f"host: crannog\r\ncrannog-version: {__version__}\r\n"


class AsyncApi:
    def __init__(self, client: Client) -> None:
        self.client = client

    async def call(self, method: str, path: str, body: Body = b"", **options: Any) -> Any:
        """The reply's JSON, or None."""
        response = await self.open(method, path, body, **options)
        try:
            return json.loads(await response.read() or b"null")
        except ConnectionError as error:
            raise lost(error) from None
        finally:
            response.close()

    async def open(
        self,
        method: str,
        path: str,
        body: Body = b"",
        *,
        frames: bool = False,
        repeatable: bool = False,
        headers: str = "",
        deadline: float | None = None,
    ) -> AsyncResponse:
        """A request that may have arrived is sent again only if it is a GET or `repeatable`."""
        accept = wire.MEDIA_TYPE if frames else "application/json"
        failures = 0
        while True:
            head = f"{method} {path} HTTP/1.1\r\n{_HEADERS}accept: {accept}\r\n{headers}".encode()
            idle = self.client.take_connection()
            response = AsyncResponse(self.client, idle or await self._connect(), deadline)
            try:
                await response.exchange(head, body)
                if response.restarted:
                    self.client.on_restart(path.split("/")[3].partition("?")[0])
                if response.status < 400:
                    return response
                raise _error_in(await response.read(), response.status)
            except errors.DaemonOutdatedError:
                failures += 1
                if failures == ATTEMPTS or not isinstance(body, bytes | memoryview):
                    raise
                await self.stop_daemon("keep")
            except ConnectionError as error:
                response.close()
                self.client.close()
                failures += response.sent or not idle
                if failures == ATTEMPTS or (response.sent and not (repeatable or method == "GET")):
                    raise lost(error) from None
            except BaseException:
                response.close()
                raise

    async def stop_daemon(self, sandboxes: str) -> None:
        """Returns once it has ended."""
        from crannog.sdk.local_daemon import wait_until_gone

        connection = await self._connect()
        pid = struct.unpack("3i", connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))[0]
        self.client.close()
        self.client.keep_connection(connection)
        await self.call("POST", f"/v1/daemon/stop?sandboxes={sandboxes}")
        await runtime.in_thread(wait_until_gone, pid)
        self.client.close()

    async def _connect(self) -> _socket.socket:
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
                    raise lost(error) from None
                from crannog.sdk.local_daemon import ensure_running

                await runtime.in_thread(ensure_running, self.client.home)
                started = True


def api_of(client: Client | None) -> AsyncApi:
    return AsyncApi(client or default_client())


def lost(error: OSError) -> errors.UnreachableError:
    return errors.UnreachableError(
        f"The connection to the daemon failed: {error.strerror or error}.",
        "`crannog daemon logs` may say why.",
    )


def error_in_frame(payload: bytes | memoryview) -> errors.CrannogError:
    return _error_in(bytes(payload), 500)


def _error_in(body: bytes, status: int) -> errors.CrannogError:
    try:
        fields = json.loads(body)
        return errors.from_wire(fields["code"], fields["message"], fields.get("hint", ""))
    except (ValueError, LookupError, TypeError):
        return errors.CrannogError(f"The daemon answered {status}: {body[:200].decode(errors='replace')}")
