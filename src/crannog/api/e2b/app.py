"""Tells E2B's calls from Crannog's own, and finds their routes by path and by the port in their headers."""

import re

from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from crannog.api.calls.responses import Responder
from crannog.api.calls.route import Server
from crannog.api.e2b.errors import as_json
from crannog.api.e2b.exchange import Exchange
from crannog.api.e2b.route import ENVD_PORT, E2bRoute
from crannog.api.e2b.table import ROUTES
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.model.errors import UnsupportedError


class E2bApp:
    """What is not E2B's goes to `others`. The local daemon's port has none."""

    def __init__(self, server: Server, domain: PreviewDomain | None, others: ASGIApp | None = None) -> None:
        self._server = server
        self._domain = domain
        self._others = others
        self._routes: dict[tuple[bytes, str], list[tuple[re.Pattern[str], E2bRoute]]] = {}
        for route in ROUTES:
            key = b"%d" % route.port if route.port else b"", route.method
            self._routes.setdefault(key, []).append((compile_path(route.path)[0], route))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, method = scope["path"], scope.get("method", "")
        if self._others and path.startswith("/v1/"):
            return await self._others(scope, receive, send)
        headers = dict(scope["headers"])
        # A signed URL is used with no header.
        port = headers.get(b"e2b-sandbox-port", b"%d" % ENVD_PORT if path == "/files" else b"")
        for pattern, route in self._routes.get((port, method), ()):
            if match := pattern.match(path):
                scope["path_params"] = match.groupdict()
                return await Exchange(self._server, route, self._domain, scope, receive, send).carry_out()
        if self._others and not port and b"x-api-key" not in headers:
            return await self._others(scope, receive, send)
        where = f" on port {port.decode('latin-1')[:8]}" if port else ""
        refusal = as_json(UnsupportedError(f"Crannog does not support E2B's {method} {path[:200]}{where}."))
        assert refusal and refusal.status
        return await Responder(scope, send).whole(refusal.status, refusal.body, refusal.media_type)
