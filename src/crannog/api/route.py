"""What a route is. One description serves to parse requests and to write the OpenAPI document."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import msgspec
from starlette.requests import Request

from crannog.control.control import Control
from crannog.control.principal import Principal
from crannog.model import wire

Stop = Literal["hibernate", "purge", "keep"]


class Server(Protocol):
    control: Control

    def authenticate(self, request: Request) -> Principal: ...

    def stop(self, how: Stop) -> None: ...


class Query(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


@dataclass(slots=True)
class Call:
    server: Server
    request: Request
    principal: Principal
    query: Any
    body: Any

    @property
    def control(self) -> Control:
        return self.server.control

    @property
    def sandbox(self) -> str:
        reference: str = self.request.path_params["sandbox"]
        return reference

    @property
    def name(self) -> str:
        name: str = self.request.path_params["name"]
        return name

    @property
    def wants_frames(self) -> bool:
        return wire.MEDIA_TYPE in self.request.headers.get("accept", "")

    def take_restart_notice(self) -> bool:
        return self.control.guests.take_restart_notice(self.principal, self.sandbox)

    async def ask_guest(
        self, operation: str, arguments: dict[str, Any], kind: Any = object, upload: bool = False
    ) -> Any:
        chunks = self.request.stream() if upload else None
        return await self.control.guests.call(
            self.principal, self.sandbox, operation, arguments, kind, chunks
        )

    def stream_guest(self, operation: str, arguments: dict[str, Any]) -> "AsyncIterator[list[wire.Frame]]":
        return self.control.guests.stream(self.principal, self.sandbox, operation, arguments)


@dataclass(slots=True)
class Stream:
    """A guest's frames, with the types that its EVENT and END frames must have."""

    batches: "AsyncIterator[list[wire.Frame]]"
    event: Any
    end: Any = dict[str, None]


Handler = Callable[[Call], Awaitable[object]]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    query: Any = Query
    body: Any = None  # A type to decode from JSON.
    takes: str | None = None  # Or the media type of a body that is streamed.
    returns: Any = None  # A type to encode as JSON.
    gives: str | None = None  # The media type of a stream, for a client that does not ask for frames.
    status: int = 200
    waits: bool = False  # It may wait without end, so it is given up when its client leaves.


class Routes(list[Route]):
    def add(self, method: str, path: str, **details: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(method, path, handler, **details))
            return handler

        return register
