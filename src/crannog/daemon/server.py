"""Serves the API on the home's unix socket, until it is told to stop or its lock is deleted."""

import asyncio
import contextlib
import gc
import os
import pwd
import signal
import socket
from collections.abc import Iterator

import uvicorn
import uvloop
from starlette.requests import Request

from crannog.api.app import create_app
from crannog.api.route import Stop
from crannog.control.control import Control
from crannog.control.principal import Principal
from crannog.gateway.sources import PackageSources
from crannog.model.home import SocketPath, daemon_socket
from crannog.model.settings import Settings

_TICK_SECONDS = 0.5


class _Http(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class Daemon:
    def __init__(self, settings: Settings, sources: PackageSources, lock: int) -> None:
        self.control = Control(settings, sources)
        self._socket_path = daemon_socket(str(settings.home))
        self._lock = lock
        self._stopping: asyncio.Future[Stop] = asyncio.get_running_loop().create_future()
        member = str(os.getuid())
        with contextlib.suppress(KeyError):
            member = pwd.getpwuid(os.getuid()).pw_name
        self._principal = Principal("local", member)

    def authenticate(self, _request: Request) -> Principal:
        """Only the home's owner can open the socket."""
        return self._principal

    def stop(self, how: Stop) -> None:
        if not self._stopping.done():
            self._stopping.set_result(how)

    async def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.stop, "keep")
        try:
            await self.control.open()
            await self._serve()
        finally:
            await self.control.close()

    async def _serve(self) -> None:
        config = uvicorn.Config(
            create_app(self),
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=1,
        )
        http = _Http(config)
        serving = asyncio.create_task(http.serve([self._listen()]))
        gc.freeze()
        while not (await asyncio.wait([self._stopping], timeout=_TICK_SECONDS))[0]:
            if os.fstat(self._lock).st_nlink:
                await self.control.tick()
            else:
                self.stop("hibernate")
        if self._stopping.result() != "keep":
            await self.control.wind_down(purge=self._stopping.result() == "purge")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._socket_path)
        for connection in list(http.server_state.connections) if self._stopping.result() == "keep" else ():
            connection.transport.close()  # Their clients resume with the next daemon.
        http.should_exit = True
        await serving

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._socket_path)
        os.fchmod(listener.fileno(), 0o600)  # Linux gives the file this mode as it makes it.
        with SocketPath(self._socket_path) as path:
            listener.bind(path)
        listener.listen(socket.SOMAXCONN)
        return listener


def serve(settings: Settings, sources: PackageSources, lock: int) -> None:
    async def run() -> None:
        await Daemon(settings, sources, lock).run()

    uvloop.run(run())
