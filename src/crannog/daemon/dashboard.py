"""The local daemon's side for browsers: a port on loopback, which any user of the machine can reach."""

import asyncio
import functools
import socket
from typing import Any

import uvicorn
from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from crannog.api.app import create_app
from crannog.api.browser_checks import authenticate_browser, own_origin
from crannog.api.responses import Responder
from crannog.api.route import Raw, Route, Server, Stop
from crannog.control.principal import Principal
from crannog.daemon.protocol import BoundedHttp
from crannog.model.errors import ConflictError, ForbiddenError

_LOOPBACK = "127.0.0.1"
_IDLE_SECONDS = 75


class Dashboard:
    """It has an application of its own, so that nothing on TCP can be taken for the socket's owner."""

    def __init__(self, daemon: Server, http: uvicorn.Server, options: dict[str, Any]) -> None:
        self.control, self.open_calls = daemon.control, daemon.open_calls
        self._daemon = daemon
        self._http = http
        self._app = create_app(self)
        options = options | {"timeout_keep_alive": _IDLE_SECONDS}
        self._config = uvicorn.Config(self._serve, **options)
        self._config.load()
        self._ports: list[int] = []

    async def open_dashboard(self, port: int | None) -> str:
        """A port stays open until the daemon stops, since the browser's session belongs to it."""
        port = port or next(iter(self._ports), 0)
        if port not in self._ports:
            try:
                listener = socket.create_server((_LOOPBACK, port))
            except OSError as error:
                cause = str(error.strerror).partition(" (")[0]
                raise ConflictError(
                    f"Cannot listen on port {port}: {cause}.", "Leave out --port to get a free one."
                ) from None
            self._ports.append(port := listener.getsockname()[1])
            protocol = functools.partial(
                BoundedHttp, None, config=self._config, server_state=self._http.server_state, app_state={}
            )
            self._http.servers.append(await asyncio.get_running_loop().create_server(protocol, sock=listener))
        return f"http://{_LOOPBACK}:{port}"

    def authenticate(self, request: HTTPConnection) -> Principal:
        return authenticate_browser(self.control, request)

    def note_call(self, route: Route, principal: Principal, status: int, began: float) -> None:
        pass

    def metrics(self) -> Raw:
        return self._daemon.metrics()

    def stop(self, how: Stop) -> None:
        self._daemon.stop(how)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            own_origin(self.control, HTTPConnection(scope))
        except ForbiddenError as error:
            return await Responder(scope, send).error(error)
        return await self._app(scope, receive, send)
