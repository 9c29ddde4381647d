"""One call of E2B's API: identify, parse, run the route, reply. Scopes and audit entries are those of /v1."""

import asyncio
import contextlib
import logging
import time

from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Receive, Scope, Send

from crannog.api.calls import parsing
from crannog.api.calls.caller import Caller
from crannog.api.calls.open_calls import OpenCall
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import Call, Raw, RawStream, Server
from crannog.api.e2b.errors import SandboxDownError
from crannog.api.e2b.identity import Identity
from crannog.api.e2b.resuming import admit_traffic
from crannog.api.e2b.route import E2bCall, E2bRoute
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.control.principal import Principal
from crannog.model import codec
from crannog.model.errors import CrannogError

_NOBODY = Principal("", "", frozenset(), key="none")
_HEARING_SECONDS = 5

logger = logging.getLogger(__name__)


class Exchange:
    def __init__(
        self,
        server: Server,
        route: E2bRoute,
        domain: PreviewDomain | None,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self._server, self._route, self._domain, self._send = server, route, domain, send
        self._request, self._responder = Request(scope, self._receive), Responder(scope, send)
        self._receive_next, self._has_more_body = receive, True
        self._principal = _NOBODY
        self._sandbox: str | None = None

    async def carry_out(self) -> None:
        route, began = self._route, time.perf_counter()
        try:
            await self._answer()
        except ClientDisconnect:
            pass
        except CrannogError as error:
            self._audit_refusal(error)
            await self._refuse(error)
        except Exception:
            logger.exception("E2B's %s %s failed", route.method, route.path)
            await self._refuse(CrannogError("Crannog failed; its log has the cause."))
        self._server.note_call(
            f"e2b_{route.handler.__name__}", self._principal, self._responder.status, began
        )

    async def _answer(self) -> None:
        server, route, request = self._server, self._route, self._request
        principal, opened = self._identify()
        body = None
        if route.body:
            body = await parsing.read_body(request, parsing.MAX_JSON_BODY)
            body = body if route.body is bytes else codec.decode(body or b"{}", route.body)
            principal, opened = self._identify()  # A body can be sent long after its key was revoked.
        query = route.query and parsing.read_query(
            parsing.read_pairs(request.scope["query_string"]), route.query
        )
        sandbox = opened or request.path_params.get("sandbox")
        caller = Caller(
            Call(server, request, principal, None, None), sandbox, lambda: self._identify().principal
        )
        if opened:
            await admit_traffic(server.control, opened, may_resume=route.resumes)
        call = E2bCall(server, request, principal, query, body, caller, self._responder, self._domain)
        with self._lasting(is_at_port=bool(opened)):
            await self._reply(await route.handler(call))

    async def _receive(self) -> Message:
        message = await self._receive_next()
        self._has_more_body = message.get("more_body", False)
        return message

    async def _hear_out(self) -> None:
        """The Python client loses an answer that comes while it still sends, and with it the cause."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HEARING_SECONDS):
                while self._has_more_body:
                    await self._receive()

    def _identify(self) -> Identity:
        self._server.control.confirm_lead()
        identity = self._route.identify(self._server.control, self._request)
        self._principal, self._sandbox = identity
        self._request.scope["is_known"] = True  # Its connection no longer counts as a stranger's.
        if identity.sandbox:  # A token is worth no more than its member's present rights.
            self._server.control.e2b.find(identity.principal, identity.sandbox)
        return identity

    def _audit_refusal(self, error: CrannogError) -> None:
        """Of those that came before any route of /v1, which enters its own."""
        request, principal = self._request, self._principal
        if error.code == "forbidden" and principal.key and "failure_is_audited" not in request.scope:
            target = self._sandbox or next(iter(request.path_params.values()), "")
            action, address = self._route.handler.__name__, request.client.host if request.client else ""
            with contextlib.suppress(CrannogError):
                self._server.control.audit.record(
                    principal, action, address, target=target, outcome=error.code
                )

    def _check_again(self) -> None:
        e2b, sandbox = self._server.control.e2b, self._identify().sandbox
        if sandbox and (entry := e2b.get(sandbox)) and e2b.is_paused(entry.record):
            raise SandboxDownError(sandbox, is_paused=True)

    def _lasting(self, *, is_at_port: bool) -> contextlib.AbstractContextManager[None]:
        route, request = self._route, self._request
        if not (route.waits or is_at_port):  # A change is not cut short.
            return contextlib.nullcontext()
        request.scope["lasts"] = route.waits  # A daemon that stops does not wait for these.
        return OpenCall(self._server.open_calls, self._check_again, request.receive if route.waits else None)

    async def _reply(self, reply: object) -> None:
        status, responder = self._route.status, self._responder
        if isinstance(reply, Raw):
            if self._has_more_body and self._route.port and self._route.method == "POST":
                await self._hear_out()
            await responder.whole(reply.status or status, reply.body, reply.media_type, reply.headers)
        elif isinstance(reply, RawStream):
            await responder.raw_stream(reply)
        elif reply is not None:
            await responder.json(status, reply)
        elif not responder.status:
            await responder.whole(204 if status == 200 else status, b"", "application/json")

    async def _refuse(self, error: CrannogError) -> None:
        has_begun = bool(self._responder.status)
        if not (refusal := self._route.explain(error, has_begun)):
            return
        if has_begun:
            await self._send({"type": "http.response.body", "body": refusal.body})
        else:
            await self._reply(refusal)
