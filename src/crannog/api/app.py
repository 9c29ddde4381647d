"""The ASGI application: the table of routes."""

import dataclasses
import functools

from starlette import routing
from starlette.types import ASGIApp, Receive, Scope, Send

from crannog.api.calls.endpoint import Endpoint
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import ANYONE, SOCKET, Call, Raw, Route, Server
from crannog.api.e2b import access as e2b_access
from crannog.api.openapi import openapi_document
from crannog.api.pages import Pages
from crannog.api.routes import (
    accesses,
    agents,
    backup,
    commands,
    files,
    images,
    interpreter,
    lifecycle,
    mcp,
    network,
    oversight,
    overview,
    people,
    ports,
    profiles,
    restore_points,
    runners,
    sandboxes,
    secrets,
    sessions,
    sign_in,
    snapshots,
    ssh,
    system,
    tools,
)
from crannog.model import codec
from crannog.model.errors import NotFoundError

# A browser reaches files and a shell only under an access, which is limited in time and can be revoked.
_WAYS_AROUND_AN_ACCESS = {
    *(route.handler for route in (*files.routes, *mcp.routes, *ssh.routes)),
    commands.exec_command,
    commands.start_process,
    commands.write_input,
    ports.forward_port,
    tools.list_mcp_tools,
    tools.call_mcp_tool,
}

_TABLE = [
    *commands.routes,
    *files.routes,
    *interpreter.routes,
    *sandboxes.routes,
    *lifecycle.routes,
    *snapshots.routes,
    *restore_points.routes,
    *sessions.routes,
    *agents.routes,
    *tools.routes,
    *mcp.routes,
    *runners.routes,
    *network.routes,
    *secrets.routes,
    *profiles.routes,
    *images.routes,
    *ports.routes,
    *overview.routes,
    *accesses.routes,  # Before SSH's own, which would take a desktop's path.
    *ssh.routes,
    *backup.routes,
    *people.routes,
    *sign_in.routes,
    *e2b_access.routes,
    *oversight.routes,
    *system.routes,
]
ROUTES = [
    dataclasses.replace(route, for_browsers=False) if route.handler in _WAYS_AROUND_AN_ACCESS else route
    for route in _TABLE
]


def create_app(server: Server) -> ASGIApp:
    document = functools.cache(lambda: codec.encode(openapi_document(ROUTES)))

    async def get_openapi(_call: Call) -> Raw:
        return Raw(document(), "application/json")

    async def no_route(scope: Scope, _receive: Receive, send: Send) -> None:
        error = NotFoundError(f"There is no route {scope.get('method', SOCKET)} {scope['path']}.")
        await Responder(scope, send).error(error)

    by_path: dict[str, dict[str, Route]] = {}
    for route in (*ROUTES, Route("GET", "/openapi.json", ANYONE, get_openapi)):
        by_path.setdefault(route.path, {})[route.method] = route
    endpoints = [
        (routing.WebSocketRoute if SOCKET in methods else routing.Route)(
            path, Endpoint(server, methods, no_route)
        )
        for path, methods in by_path.items()
    ]
    return Pages(server, routing.Router(endpoints, redirect_slashes=False, default=no_route))
