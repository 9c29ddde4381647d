"""What a route is. One description serves to parse requests and to write the OpenAPI document."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
from starlette.requests import HTTPConnection, Request
from starlette.websockets import WebSocket

from crannog.api.calls.open_calls import OpenCalls
from crannog.api.calls.paging import Order, Page
from crannog.control.control import Control
from crannog.control.principal import Need, Principal
from crannog.model import wire
from crannog.model.dashboard import AccessKind
from crannog.store.records import SandboxRecord

Stop = Literal["hibernate", "purge", "keep"]

SOCKET = "SOCKET"  # In place of a method, for a WebSocket.

# A caller must have one of a route's scopes. For a route about one sandbox they also say what it is for.
ANYONE = None
ANY_KEY: tuple[str, ...] = ()
READ = ("sandbox.read", "sandbox.use", "sandbox.manage", "sandbox.ide.access")
USE = ("sandbox.use",)
MANAGE = ("sandbox.use", "sandbox.manage")
OPEN = ("sandbox.use", "sandbox.ide.access")

_NEEDS: dict[tuple[str, ...] | None, Need] = {READ: "read", MANAGE: "manage", OPEN: "open"}


class Raw(NamedTuple):
    body: bytes
    media_type: str
    status: int | None = None  # In place of the route's.
    headers: Mapping[str, str] = {}


class RawStream(NamedTuple):
    pieces: AsyncGenerator[bytes]
    media_type: str


class Server(Protocol):
    control: Control
    open_calls: OpenCalls

    def authenticate(self, request: HTTPConnection) -> Principal: ...

    def note_call(self, name: str, principal: Principal, status: int, began: float) -> None: ...

    def metrics(self) -> Raw: ...

    def stop(self, how: Stop) -> None: ...

    async def open_dashboard(self, port: int | None) -> str | None:
        """Gives its origin. A team's server does not know the name by which it is reached."""

    async def open_e2b(self, port: int | None) -> str | None:
        """As `open_dashboard`, for E2B's clients."""

    def close_e2b(self) -> None: ...


class Query(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


@dataclass(slots=True)
class Call:
    server: Server
    connection: Request | WebSocket
    principal: Principal
    query: Any
    body: Any
    page: Page = field(default_factory=Page, kw_only=True)  # For a route whose list has an order.

    @property
    def request(self) -> Request:
        assert isinstance(self.connection, Request)
        return self.connection

    @property
    def socket(self) -> WebSocket:
        """It is the handler's to accept."""
        assert isinstance(self.connection, WebSocket)
        return self.connection

    @property
    def control(self) -> Control:
        return self.server.control

    @property
    def sandbox(self) -> str:
        reference: str = self.connection.path_params["sandbox"]
        return reference

    @property
    def name(self) -> str:
        name: str = self.connection.path_params["name"]
        return name

    @property
    def address(self) -> str:
        return self.connection.client.host if self.connection.client else ""

    @property
    def wants_frames(self) -> bool:
        return wire.MEDIA_TYPE in self.request.headers.get("accept", "")

    def audit(self, action: str, sandbox: SandboxRecord, **details: object) -> None:
        """For what the call's own words do not say."""
        if self.principal.key:
            details = ({} if sandbox.owner == self.principal.member else {"owner": sandbox.owner}) | details
            detail = " ".join(f"{name}={value}" for name, value in details.items())
            facts = {"target": sandbox.name, "sandbox": sandbox.id, "detail": detail}
            self.control.audit.record(self.principal, action, self.address, **facts)

    def take_restart_notice(self) -> str | None:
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
    scopes: tuple[str, ...] | None
    handler: Handler
    query: Any = Query
    body: Any = None  # A type to decode from JSON.
    takes: str | None = None  # Or the media type of a body that is streamed.
    returns: Any = None  # A type to encode as JSON.
    gives: str | None = None  # The media type of a stream, for a client that does not ask for frames.
    status: int = 200
    waits: bool = False  # It may wait without end, so it is given up when its client leaves.
    order: Order | None = None  # Its list comes in pages, in this order.
    routine: bool = False  # It is audited only in another member's sandbox.
    reveals: bool = False  # It is audited, though it changes nothing.
    needs_server: bool = False
    for_browsers: bool = True
    access: tuple[AccessKind, ...] = ()  # The access in its path must be in force, and of one of these kinds.
    audits_itself: bool = False  # But for its refusals.

    @property
    def name(self) -> str:
        return self.handler.__name__

    @property
    def need(self) -> Need:
        return _NEEDS.get(self.scopes, "own")

    @property
    def is_audited(self) -> bool:
        return not self.audits_itself and (self.method != "GET" or self.reveals or self.scopes == OPEN)


ROUTE_OF: dict[Handler, Route] = {}


class Routes(list[Route]):
    def __init__(self, **common: Any) -> None:
        self._common = common

    def add(
        self, method: str, path: str, scopes: tuple[str, ...] | None, **details: Any
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Route(method, path, scopes, handler, **self._common | details))
            ROUTE_OF[handler] = self[-1]
            return handler

        return register
