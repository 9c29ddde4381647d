"""Serves the API on the home's unix socket, until it is told to stop or its lock is deleted."""

import asyncio
import contextlib
import gc
import os
import pwd
import signal
import socket
from collections.abc import Iterator
from typing import Any

import uvicorn
import uvloop
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from crannog.api.app import create_app
from crannog.api.calls.open_calls import OpenCalls
from crannog.api.calls.route import Raw, Stop
from crannog.control.control import Control
from crannog.control.principal import Principal
from crannog.daemon.dashboard import Dashboard
from crannog.daemon.e2b_port import E2bPort
from crannog.daemon.loopback import Loopback
from crannog.gateway.sources import PackageSources
from crannog.model.errors import UnsupportedError
from crannog.model.home import SocketPath, daemon_socket
from crannog.model.settings import Settings
from crannog.store.database import Store

_TICK_SECONDS = 0.5
_CUT_SECONDS = 0.05
_SEND_BUFFER = 1 << 20


class _RoomyHttp(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """With a unix socket's own small buffer, a long reply takes five times as many turns."""
        super().connection_made(transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)


class _Http(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Daemon:
    def __init__(self, settings: Settings, sources: PackageSources, lock: int, store: Store | None) -> None:
        self.control = Control(settings, sources, store=store)
        self.open_calls = OpenCalls()
        self._socket_path = daemon_socket(str(settings.home))
        self._lock = lock
        self._dashboard: Dashboard | None = None
        self._stopping: asyncio.Future[Stop] = asyncio.get_running_loop().create_future()
        member = str(os.getuid())
        with contextlib.suppress(KeyError):
            member = pwd.getpwuid(os.getuid()).pw_name
        self._principal = Principal("local", member)
        self._home = settings.home
        self._e2b_port: E2bPort | None = None

    def authenticate(self, request: HTTPConnection) -> Principal:
        """Only the home's owner can open the socket."""
        return self._principal

    def note_call(self, name: str, principal: Principal, status: int, began: float) -> None:
        pass

    def metrics(self) -> Raw:
        raise UnsupportedError("Only a team's server has metrics.")

    def stop(self, how: Stop) -> None:
        if not self._stopping.done():
            self._stopping.set_result(how)

    async def open_dashboard(self, port: int | None) -> str | None:
        self._dashboard = self._dashboard or Dashboard(self, self._loopback())
        return await self._dashboard.open_dashboard(port)

    async def open_e2b(self, port: int | None) -> str | None:
        assert self._e2b_port
        return await self._e2b_port.open(port)

    def close_e2b(self) -> None:
        assert self._e2b_port
        self._e2b_port.close()

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop, "keep")
        try:
            await self.control.open()
            await self._prepare()
            await self._serve()
        finally:
            await self.control.close()

    async def _prepare(self) -> None:
        pass

    def _loopback(self) -> Loopback:
        return Loopback(self._http, self._http_options())

    async def _tend_ports(self) -> None:
        self._e2b_port = self._e2b_port or E2bPort(self, self._principal, self._home, self._loopback())
        await self._e2b_port.reopen()

    def _app(self) -> ASGIApp:
        return create_app(self)

    def _http_options(self) -> dict[str, Any]:
        return {
            "http": _RoomyHttp,
            "ws": "websockets-sansio",
            "ws_per_message_deflate": False,
            "ws_max_size": 1 << 20,
            "ws_ping_timeout": None,  # An answer waits behind bytes that a slow reader has not taken.
            "lifespan": "off",
            "interface": "asgi3",
            "log_config": None,
            "access_log": False,
            "proxy_headers": False,
            "server_header": False,
            "date_header": False,
            "timeout_keep_alive": 3600,
            "timeout_graceful_shutdown": 1,
        }

    async def _serve(self) -> None:
        self._http = http = _Http(uvicorn.Config(self._app(), **self._http_options()))
        serving = asyncio.create_task(http.serve(self._listen()))
        while not (http.started or serving.done()):
            await asyncio.sleep(0)
        await self._tend_ports()
        gc.freeze()
        while not (await asyncio.wait([self._stopping], timeout=_TICK_SECONDS))[0]:
            if os.fstat(self._lock).st_nlink:
                await self.control.tick()
                self.open_calls.review()
                await self._tend_ports()
            else:
                self.stop("hibernate")
        if self._stopping.result() != "keep":
            await self.control.wind_down(purge=self._stopping.result() == "purge")
        await self._stop_listening()
        self.control.runners.wind_up()
        http.should_exit = True
        if self._stopping.result() != "keep":  # Their streams first tell how the sandboxes ended.
            await asyncio.wait([serving], timeout=_TICK_SECONDS)
        # Streams are cut, and their clients resume with the next daemon. Other calls are let finish.
        while not serving.done():  # A client may come back before the listener has closed.
            for connection in list(http.server_state.connections):
                cycle = getattr(connection, "cycle", None)
                if (not cycle or cycle.scope.get("lasts")) and not connection.transport.is_closing():
                    connection.transport.close()
                    # Closing waits for a client that has stopped reading.
                    asyncio.get_running_loop().call_later(_TICK_SECONDS, connection.transport.abort)
            await asyncio.wait([serving], timeout=_CUT_SECONDS)
        await serving

    def _listen(self) -> list[socket.socket]:
        """Returns the sockets for uvicorn to serve."""
        listener = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._socket_path)
        os.fchmod(listener.fileno(), 0o600)  # Linux gives the file this mode as it makes it.
        with SocketPath(self._socket_path) as path:
            listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        return [listener]

    async def _stop_listening(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._socket_path)


def serve(
    kind: type[Daemon], settings: Settings, sources: PackageSources, lock: int, store: Store | None = None
) -> None:
    async def run() -> None:
        await kind(settings, sources, lock, store).run()

    uvloop.run(run())
