"""The ASGI application: authenticate, parse, call the route, reply."""

import asyncio
import functools
import logging
import re
from typing import Any, get_origin
from urllib.parse import parse_qsl

import msgspec
from starlette import routing
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from crannog.api import (
    commands,
    files,
    images,
    lifecycle,
    network,
    profiles,
    sandboxes,
    secrets,
    snapshots,
    system,
)
from crannog.api.openapi import openapi_document
from crannog.api.responses import Responder
from crannog.api.route import Call, Route, Server, Stream
from crannog.model import codec, wire
from crannog.model.errors import CrannogError, DaemonOutdatedError, NotFoundError, TooLargeError
from crannog.model.version import __version__

MAX_JSON_BODY = 2 << 20
ROUTES = [
    *commands.routes,
    *files.routes,
    *sandboxes.routes,
    *lifecycle.routes,
    *snapshots.routes,
    *network.routes,
    *secrets.routes,
    *profiles.routes,
    *images.routes,
    *system.routes,
]

logger = logging.getLogger(__name__)


def create_app(server: Server) -> ASGIApp:
    async def get_openapi(_call: Call) -> object:
        return openapi_document(ROUTES)

    async def no_route(scope: Scope, _receive: Receive, send: Send) -> None:
        await Responder(send).error(NotFoundError(f"There is no route {scope['method']} {scope['path']}."))

    by_path: dict[str, dict[str, Route]] = {}
    for route in (*ROUTES, Route("GET", "/openapi.json", get_openapi)):
        by_path.setdefault(route.path, {})[route.method] = route
    endpoints = [
        routing.Route(path, _Endpoint(server, methods, no_route)) for path, methods in by_path.items()
    ]
    return routing.Router(endpoints, redirect_slashes=False, default=no_route)


class _Endpoint:
    def __init__(self, server: Server, methods: dict[str, Route], no_route: ASGIApp) -> None:
        self._server = server
        self._methods = methods
        self._no_route = no_route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._methods.get(scope["method"])
        if not route:
            return await self._no_route(scope, receive, send)
        responder = Responder(send)
        try:
            await self._serve(route, Request(scope, receive), responder)
        except ClientDisconnect:
            pass
        except CrannogError as error:
            await responder.error(error)
        except Exception as error:
            logger.exception("%s %s failed", route.method, route.path)
            await responder.error(
                CrannogError(f"Crannog failed: {error!r}.", "`crannog daemon logs` has more.")
            )
        return None

    async def _serve(self, route: Route, request: Request, responder: Responder) -> None:
        principal = self._server.authenticate(request)
        if route.handler is not system.stop_daemon:
            _refuse_newer_client(request.headers.get("crannog-version", __version__))
        body = codec.decode(await _read_body(request) or b"{}", route.body) if route.body else None
        call = Call(
            self._server, request, principal, _parse_query(request.scope["query_string"], route.query), body
        )
        if "sandbox" in request.path_params:
            responder.was_restarted = call.take_restart_notice
        with _UntilClientLeaves(request.receive if route.waits else None):
            reply = await route.handler(call)
            if isinstance(reply, Stream):
                await responder.stream(reply, wire.MEDIA_TYPE if call.wants_frames else route.gives or "")
            else:
                await responder.json(route.status, reply)


class _UntilClientLeaves:
    """Ends the block with ClientDisconnect if the client goes. Quick calls are spared the listening task."""

    _GRACE_SECONDS = 0.05

    def __init__(self, receive: Receive | None) -> None:
        self._receive = receive
        self._pending: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._left = False

    def __enter__(self) -> None:
        if self._receive and (task := asyncio.current_task()):
            self._pending = task.get_loop().call_later(self._GRACE_SECONDS, self._begin, self._receive, task)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._pending:
            self._pending.cancel()
        if self._left and kind is asyncio.CancelledError:
            raise ClientDisconnect

    def _begin(self, receive: Receive, task: asyncio.Task[Any]) -> None:
        async def listen() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._left = True
            task.cancel()

        self._pending = asyncio.create_task(listen())


def _refuse_newer_client(version: str) -> None:
    def numbers(text: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d{1,9}", text)[:3]]

    if version != __version__ and numbers(version) > numbers(__version__):
        raise DaemonOutdatedError(f"The daemon is Crannog {__version__}, older than this client.")


async def _read_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_JSON_BODY:
            raise TooLargeError(f"The request is larger than {MAX_JSON_BODY >> 20} MiB.")
    return body


@functools.cache
def _repeatable(kind: type[msgspec.Struct]) -> set[str]:
    return {field.name for field in msgspec.structs.fields(kind) if get_origin(field.type) is tuple}


def _parse_query(text: bytes, kind: Any) -> object:
    values: dict[str, Any] = {}
    for name, value in (
        parse_qsl(text.decode(errors="surrogateescape"), True, errors="surrogateescape") if text else ()
    ):
        values[name] = [*values.get(name, ()), value] if name in _repeatable(kind) else value
    return codec.convert(values, kind, strict=False)
