"""The local daemon's side for browsers: a port on loopback, which any user of the machine can reach."""

from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from crannog.api.app import create_app
from crannog.api.calls.browser_checks import authenticate_browser, own_origin
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import Raw, Server, Stop
from crannog.control.principal import Principal
from crannog.daemon.loopback import LOOPBACK, Loopback, bind
from crannog.model.errors import ForbiddenError


class Dashboard:
    """It has an application of its own, so that nothing on TCP can be taken for the socket's owner."""

    def __init__(self, daemon: Server, loopback: Loopback) -> None:
        self.control, self.open_calls = daemon.control, daemon.open_calls
        self._daemon = daemon
        self._loopback = loopback
        self._app = create_app(self)
        self._ports: list[int] = []

    async def open_dashboard(self, port: int | None) -> str:
        """A port stays open until the daemon stops, since the browser's session belongs to it."""
        port = port or next(iter(self._ports), 0)
        if port not in self._ports:
            listener = bind(port)
            self._ports.append(port := listener.getsockname()[1])
            await self._loopback.serve(listener, self._serve)
        return f"http://{LOOPBACK}:{port}"

    async def open_e2b(self, port: int | None) -> str | None:
        return await self._daemon.open_e2b(port)

    def close_e2b(self) -> None:
        self._daemon.close_e2b()

    def authenticate(self, request: HTTPConnection) -> Principal:
        return authenticate_browser(self.control, request)

    def note_call(self, name: str, principal: Principal, status: int, began: float) -> None:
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
