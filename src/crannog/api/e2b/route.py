"""What a route of E2B's API is. A module lists its own in `routes`, and `table.py` lists the modules."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from crannog.api.calls.caller import Caller
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import Call, Raw
from crannog.api.e2b.errors import as_json
from crannog.api.e2b.identity import Identify, by_access_token, by_key
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.model.errors import CrannogError

ENVD_PORT = 49983
INTERPRETER_PORT = 49999
ENVD_VERSION = "0.6.4"  # Clients use a feature only from the version that brought it.


@dataclass(slots=True)
class E2bCall(Call):
    """`caller` is at the call's sandbox, if it has one: the token's, or the `{sandbox}` in its path."""

    caller: Caller
    responder: Responder
    domain: PreviewDomain | None  # Under which ports have their hosts.

    @property
    def sandbox(self) -> str:
        assert self.caller.sandbox
        return self.caller.sandbox


# It gives a Raw, a RawStream, a value to encode as JSON, or None; or it replies through `responder`.
Handler = Callable[[E2bCall], Awaitable[object]]


@dataclass(frozen=True)
class E2bRoute:
    method: str
    path: str
    handler: Handler
    port: int | None  # Of the sandbox, or None for a control call.
    identify: Identify
    query: Any = None  # A struct.
    body: Any = None  # A type to decode from JSON, or `bytes`. Without one the handler may stream it.
    status: int = 200  # A handler that gives None gets 204 in place of 200.
    waits: bool = False  # It is given up when its client leaves, so it cannot stream its body.
    resumes: bool = True  # It counts as traffic to a paused sandbox that resumes by itself.
    # Once the reply has begun, the body that this gives is its last piece.
    explain: Callable[[CrannogError, bool], Raw | None] = as_json


class E2bRoutes(list[E2bRoute]):
    """Keywords are fields of all its routes. With a `port`, the sandbox runs when a handler is called."""

    def __init__(self, port: int | None = None, **common: Any) -> None:
        self._common: dict[str, Any] = {
            "port": port,
            "identify": by_access_token if port else by_key,
        } | common

    def add(self, method: str, path: str, **details: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(E2bRoute(method, path, handler, **self._common | details))
            return handler

        return register
