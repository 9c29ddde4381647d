"""How MCP's tools and E2B's API reach a sandbox: the routes of /v1, with their checks and audit entries."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from starlette.requests import Request
from starlette.types import Message

from crannog.api.calls.auditing import Audited
from crannog.api.calls.endpoint import authorise
from crannog.api.calls.open_calls import OpenCall
from crannog.api.calls.route import ROUTE_OF, Call, Handler, Route
from crannog.api.routes import files
from crannog.control.principal import Principal
from crannog.model import codec, wire
from crannog.model.errors import CrannogError

_WANTS_FRAMES = (b"accept", wire.MEDIA_TYPE.encode())

Frames = AsyncIterator[tuple[int, bytes | memoryview]]


class Caller:
    """Keywords are the fields of the route's body or query."""

    def __init__(
        self, call: Call, sandbox: str | None = None, authenticate: Callable[[], Principal] | None = None
    ) -> None:
        self.sandbox = sandbox
        self.in_background = call.control.in_background
        self._server = call.server
        self._outer = call.request
        self._authenticate = authenticate or (lambda: call.server.authenticate(call.request))
        self._parameters: dict[str, str] = {}
        self._headers = [_WANTS_FRAMES]

    def at(self, **parameters: str) -> "Caller":
        """For routes with these parameters in their path, such as `sandbox`, `name` or `snapshot`."""
        other = copy.copy(self)
        other.sandbox = parameters.pop("sandbox", self.sandbox)
        other._parameters = self._parameters | parameters
        return other

    def once(self, request_id: str | None) -> "Caller":
        """With that as the Idempotency-Key."""
        other = copy.copy(self)
        if request_id:
            other._headers = [_WANTS_FRAMES, (b"idempotency-key", request_id.encode("latin-1"))]
        return other

    async def ask(self, handler: Handler, process: str | None = None, **fields: object) -> Any:
        async def carry_out() -> Any:
            async with self._calling(route, fields, process) as reply:
                return reply

        route = ROUTE_OF[handler]
        # As under /v1, a change such as a snapshot is not cut short by a client that leaves.
        return await (carry_out() if route.waits or route.method == "GET" else asyncio.shield(carry_out()))

    async def write(self, path: str, content: bytes | AsyncIterator[bytes]) -> None:
        await self.send(files.write_file, content, path=path)

    async def send(
        self,
        handler: Handler,
        content: bytes | AsyncIterator[bytes],
        process: str | None = None,
        **fields: object,
    ) -> Any:
        """For a route that takes a stream."""
        async with self._calling(ROUTE_OF[handler], fields, process, content) as reply:
            return reply

    @contextlib.asynccontextmanager
    async def frames(
        self, handler: Handler, process: str | None = None, **fields: object
    ) -> AsyncIterator[Frames]:
        async with (
            self._calling(ROUTE_OF[handler], fields, process) as stream,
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
        parameters |= self._parameters | ({"process": process} if process else {})

        async def receive() -> Message:
            if isinstance(content, bytes):
                return {"type": "http.request", "body": content}
            piece = await anext(content, None)
            return {"type": "http.request", "body": piece or b"", "more_body": piece is not None}

        def authorise_again() -> None:
            authorise(control, route, self._authenticate(), parameters)

        scope = {**self._outer.scope, "path_params": parameters, "headers": self._headers}
        request, principal = Request(scope, receive), self._authenticate()
        audited = Audited(control.audit, route, request, principal) if principal.key else None
        may_last = route.waits or route.takes
        try:
            record = authorise(control, route, principal, parameters)
            query, body = _parsed(route, fields)
            if audited:
                audited.begin(record, query, body)
            with OpenCall(server.open_calls, authorise_again) if may_last else contextlib.nullcontext():
                reply = await route.handler(Call(server, request, principal, query, body))
                if audited:
                    audited.succeed(reply)
                yield reply
        except CrannogError as error:
            if audited:
                self._outer.scope["failure_is_audited"] = True
                with contextlib.suppress(CrannogError):
                    audited.fail(error.code)
            raise


def _parsed(route: Route, fields: dict[str, object]) -> tuple[Any, Any]:
    if not route.body:
        return codec.convert(fields, route.query), None
    query = {name: fields.pop(name) for name in route.query.__struct_fields__ if name in fields}
    return codec.convert(query, route.query), codec.convert(fields, route.body)


async def _one_by_one(batches: "AsyncIterator[list[wire.Frame]]") -> "AsyncGenerator[wire.Frame]":
    async for batch in batches:
        for frame in batch:
            yield frame
        await asyncio.sleep(0)  # A guest that always has more must not have the loop to itself.


async def data_in(frames: Frames) -> AsyncIterator[bytes]:
    async for kind, data in frames:
        if kind <= wire.STDERR:
            yield bytes(data)
