"""A tool's only way into its sandbox: the routes of /v1, with their checks and their audit entries."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from starlette.requests import Request
from starlette.types import Message

from crannog.api import commands, files, ports, sandboxes, snapshots
from crannog.api.auditing import Audited
from crannog.api.endpoint import authorise
from crannog.api.open_calls import OpenCall
from crannog.api.route import Call, Handler, Route
from crannog.model import codec, wire
from crannog.model.errors import CrannogError

_ROUTES = {
    route.handler: route for group in (commands, files, ports, sandboxes, snapshots) for route in group.routes
}
_WANTS_FRAMES = (b"accept", wire.MEDIA_TYPE.encode())

Frames = AsyncIterator[tuple[int, bytes | memoryview]]


class Caller:
    """Keywords are the fields of the route's body or query."""

    def __init__(self, call: Call, sandbox: str | None = None) -> None:
        self.sandbox = sandbox
        self.in_background = call.control.in_background
        self._server = call.server
        self._outer = call.request

    async def ask(self, handler: Handler, process: str | None = None, **fields: object) -> Any:
        async def carry_out() -> Any:
            async with self._calling(route, fields, process) as reply:
                return reply

        route = _ROUTES[handler]
        # As under /v1, a change such as a snapshot is not cut short by a client that leaves.
        return await (carry_out() if route.waits or route.method == "GET" else asyncio.shield(carry_out()))

    async def write(self, path: str, content: bytes | AsyncIterator[bytes]) -> None:
        async with self._calling(_ROUTES[files.write_file], {"path": path}, content=content):
            pass

    @contextlib.asynccontextmanager
    async def frames(
        self, handler: Handler, process: str | None = None, **fields: object
    ) -> AsyncIterator[Frames]:
        async with (
            self._calling(_ROUTES[handler], fields, process) as stream,
            contextlib.aclosing(stream.batches) as batches,
            contextlib.aclosing(_one_by_one(batches)) as frames,
        ):
            yield frames

    @contextlib.asynccontextmanager
    async def _calling(
        self,
        route: Route,
        fields: dict[str, object],
        process: str | None = None,
        content: bytes | AsyncIterator[bytes] = b"",
    ) -> AsyncIterator[Any]:
        server, control = self._server, self._server.control
        parameters = {"sandbox": self.sandbox} if self.sandbox else {}
        parameters |= {"process": process} if process else {}

        async def receive() -> Message:
            if isinstance(content, bytes):
                return {"type": "http.request", "body": content}
            piece = await anext(content, None)
            return {"type": "http.request", "body": piece or b"", "more_body": piece is not None}

        def authorise_again() -> None:
            authorise(control, route, server.authenticate(self._outer), parameters)

        scope = {**self._outer.scope, "path_params": parameters, "headers": [_WANTS_FRAMES]}
        request, principal = Request(scope, receive), server.authenticate(self._outer)
        audited = Audited(control.audit, route, request, principal) if principal.key else None
        may_last = route.waits or route.takes
        try:
            record = authorise(control, route, principal, parameters)
            given = codec.convert(fields, route.body or route.query)
            if audited:
                audited.begin(record, given)
            with OpenCall(server.open_calls, authorise_again) if may_last else contextlib.nullcontext():
                query, body = (None, given) if route.body else (given, None)
                reply = await route.handler(Call(server, request, principal, query, body))
                if audited:
                    audited.succeed(reply)
                yield reply
        except CrannogError as error:
            if audited:
                with contextlib.suppress(CrannogError):
                    audited.fail(error.code)
            raise


async def _one_by_one(batches: "AsyncIterator[list[wire.Frame]]") -> "AsyncGenerator[wire.Frame]":
    async for batch in batches:
        for frame in batch:
            yield frame
        await asyncio.sleep(0)  # A guest that always has more must not have the loop to itself.


async def data_in(frames: Frames) -> AsyncIterator[bytes]:
    async for kind, data in frames:
        if kind <= wire.STDERR:
            yield bytes(data)
