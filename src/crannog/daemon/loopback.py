"""Ports of the local daemon. Any user of the machine can reach them, and any page in a browser."""

import asyncio
import functools
import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from crannog.control.ports.preview_domain import PreviewDomain
from crannog.daemon.protocol import BoundedHttp
from crannog.model.errors import ConflictError

LOOPBACK = "127.0.0.1"

_IDLE_SECONDS = 75


def bind(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port), backlog=socket.SOMAXCONN)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ConflictError(
            f"Cannot listen on port {port}: {cause}.", "Leave out --port to get a free one."
        ) from None


class Loopback:
    """Its connections are among those of `http`, and end with them."""

    def __init__(self, http: uvicorn.Server, options: dict[str, Any]) -> None:
        self._http = http
        self._options: dict[str, Any] = options | {"timeout_keep_alive": _IDLE_SECONDS}

    async def serve(
        self, listener: socket.socket, app: ASGIApp, previews: PreviewDomain | None = None
    ) -> asyncio.Server:
        config = uvicorn.Config(app, **self._options)
        config.load()
        protocol = functools.partial(
            BoundedHttp, previews, config=config, server_state=self._http.server_state, app_state={}
        )
        loop = asyncio.get_running_loop()
        server = await loop.create_server(protocol, sock=listener, backlog=socket.SOMAXCONN)
        self._http.servers.append(server)
        return server
