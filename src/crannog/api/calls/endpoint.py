"""One call: authenticate, authorise, parse, enter it in the audit log, run the route, reply."""

import contextlib
import logging
import re
import time

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from crannog.api.calls import paging, parsing
from crannog.api.calls.auditing import Audited
from crannog.api.calls.browser_checks import credential_of
from crannog.api.calls.open_calls import OpenCall
from crannog.api.calls.repeats import Repeats
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import ANYONE, SOCKET, Call, Raw, RawStream, Route, Server, Stream
from crannog.control.control import Control
from crannog.control.principal import Principal
from crannog.model import wire
from crannog.model.errors import CrannogError, DaemonOutdatedError, ForbiddenError, UnsupportedError
from crannog.model.version import __version__
from crannog.store.records import Record, SandboxRecord

_ANONYMOUS_SECONDS = 30
_NOBODY = Principal("", "", frozenset(), key="none")

logger = logging.getLogger(__name__)


class Endpoint:
    def __init__(self, server: Server, methods: dict[str, Route], no_route: ASGIApp) -> None:
        self._server = server
        self._methods = methods
        self._no_route = no_route
        self._repeats = Repeats()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._methods.get(scope.get("method", SOCKET))
        if not route:
            return await self._no_route(scope, receive, send)
        responder, began = Responder(scope, send), time.perf_counter()
        request = (
            WebSocket(scope, receive, responder.send_on_socket)
            if route.method == SOCKET
            else Request(scope, receive)
        )
        exchange = _Exchange(self._server, route, request, responder)
        try:
            await exchange.carry_out(self._repeats)
        except (ClientDisconnect, WebSocketDisconnect):
            await responder.close_socket()
        except CrannogError as error:
            await exchange.refuse(error)
        except Exception as error:
            logger.exception("%s %s failed", route.method, route.path)
            # A tenant is not shown the exception, which may be about another's data.
            cause = "; the server's log has the cause" if exchange.principal.key else f": {error!r}"
            hint = "" if exchange.principal.key else "`crannog daemon logs` has more."
            await exchange.refuse(CrannogError(f"Crannog failed{cause}.", hint))
        return self._server.note_call(route.name, exchange.principal, responder.status, began)


class _Exchange:
    def __init__(
        self, server: Server, route: Route, request: Request | WebSocket, responder: Responder
    ) -> None:
        self._server, self._route, self._request = server, route, request
        self._audited: Audited | None = None
        self.responder = responder
        self.principal = _NOBODY

    async def carry_out(self, repeats: Repeats) -> None:
        server, route, request = self._server, self._route, self._request
        if route.scopes is not ANYONE:
            self.principal = server.authenticate(request)
            request.scope["is_known"] = True  # Its connection no longer counts as a stranger's.
            if self.principal.key:
                self._audited = Audited(server.control.audit, route, request, self.principal)
        if not route.for_browsers and credential_of(request):
            raise ForbiddenError("A browser's session cannot make this call.", "Use the CLI or the SDK.")
        self._check_fits()
        sandbox = self._authorise()
        body = None
        if route.body and isinstance(request, Request):
            is_anonymous = route.scopes is ANYONE
            limit = parsing.MAX_ANONYMOUS_BODY if is_anonymous else parsing.MAX_JSON_BODY
            body = await parsing.read_json(
                request, route.body, limit, _ANONYMOUS_SECONDS if is_anonymous else None
            )
            if self._audited or credential_of(
                request
            ):  # A body can be sent slowly, long after its key was revoked.
                sandbox = self._authorise_again()
        pairs = parsing.read_pairs(request.scope["query_string"])
        own = [pair for pair in pairs if not route.order or pair[0] not in paging.Page.__struct_fields__]
        call = Call(server, request, self.principal, parsing.read_query(own, route.query), body)
        if route.order:
            call.page = parsing.read_query([pair for pair in pairs if pair not in own], paging.Page)
        if self._audited and not (route.is_audited and repeats.is_repeat(request)):
            self._audited.begin(sandbox, call.query, body)
        # The page would take the notice from the client that it is meant for.
        if isinstance(sandbox, SandboxRecord) and route.need == "open" and not credential_of(request):
            self.responder.restart_notice = call.take_restart_notice
        with self._lasting():
            reply = await route.handler(call)
            if self._audited:
                self._audited.succeed(reply)
            await self._reply(call, reply, own)
        if self._audited and route.is_audited:
            repeats.note_success(request)

    async def refuse(self, error: CrannogError) -> None:
        if self._audited:
            with contextlib.suppress(CrannogError):
                self._audited.fail(error.code)
        await self.responder.error(error)

    def _check_fits(self) -> None:
        if self._server.control.serving:
            return
        if self._route.needs_server:
            raise UnsupportedError("This is for a team's server, not the local daemon.", "Add --cloud.")
        version = self._request.headers.get("crannog-version", __version__)
        if (
            version != __version__
            and _numbers(version) > _numbers(__version__)
            and self._route.name != "stop_daemon"
        ):
            raise DaemonOutdatedError(f"The daemon is Crannog {__version__}, older than this client.")

    def _authorise(self) -> Record | None:
        return authorise(self._server.control, self._route, self.principal, self._request.path_params)

    def _authorise_again(self) -> Record | None:
        self.principal = self._server.authenticate(self._request)
        return self._authorise()

    def _lasting(self) -> contextlib.AbstractContextManager[None]:
        route, request = self._route, self._request
        if route.scopes is ANYONE or not (route.waits or route.takes or route.method == SOCKET):
            return contextlib.nullcontext()
        request.scope["lasts"] = not route.takes  # A daemon that stops does not wait for these.
        receive = request.receive if route.waits and isinstance(request, Request) else None
        return OpenCall(self._server.open_calls, self._authorise_again, receive)

    async def _reply(self, call: Call, reply: object, own: list[tuple[str, str]]) -> None:
        route, responder = self._route, self.responder
        if route.method == SOCKET:
            await responder.close_socket()
        elif isinstance(reply, Stream):
            await responder.stream(reply, wire.MEDIA_TYPE if call.wants_frames else route.gives or "")
        elif isinstance(reply, Raw):
            await responder.whole(reply.status or route.status, reply.body, reply.media_type, reply.headers)
        elif isinstance(reply, RawStream):
            await responder.raw_stream(reply)
        elif route.order and isinstance(reply, list):
            items, link = paging.cut(reply, route.order, call.page, route.path, own)
            await responder.json(route.status, items, {"link": link} if link else {})
        else:
            await responder.json(route.status, reply)


def authorise(
    control: Control, route: Route, principal: Principal, parameters: dict[str, str]
) -> Record | None:
    if route.scopes:
        principal.require(*route.scopes)
    if "snapshot" in parameters:
        control.snapshots.find(principal, parameters["snapshot"], route.need)
    if "session" in parameters:  # By its id from here on, as below.
        session = control.sessions.find(principal, parameters["session"], route.need)
        parameters["session"] = session.id
        return session
    if "sandbox" not in parameters:
        return None
    record = control.sandboxes.record_for(principal, parameters["sandbox"], route.need)
    parameters["sandbox"] = record.id  # So that the name cannot come to mean another meanwhile.
    if route.access:
        control.accesses.require(principal, record.id, parameters["access"], route.access)
    return record


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)[:3]]
