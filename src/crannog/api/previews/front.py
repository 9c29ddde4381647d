"""Stands before the API, and takes every request whose Host is a preview's."""

import asyncio
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crannog.api.calls.open_calls import OpenCall
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import Server
from crannog.api.previews import heads
from crannog.api.previews.admission import Visit
from crannog.api.previews.relay import BadGatewayError, Relay, has_body
from crannog.api.previews.spares import Spares
from crannog.control.ports.preview_domain import PreviewDomain
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry
from crannog.model.errors import (
    CrannogError,
    ForbiddenError,
    InvalidRequestError,
    NotFoundError,
    QuotaError,
    SandboxFailedError,
    SandboxNotRunningError,
)
from crannog.store.records import Preview, SandboxRecord

_AUDIT_SECONDS = 3600  # A page is hundreds of requests, so a visitor is entered once in this time.
_OWN_HEADERS = [
    (b"content-type", b"text/plain; charset=utf-8"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"no-referrer"),
]


class Peer(NamedTuple):
    """The visitor's connection, as `scope["peer"]`. If it `can_switch`, it carries bare bytes after a 101."""

    lost: asyncio.Future[None]
    cut: Callable[[], None]
    can_switch: bool = False


class Admitted(NamedTuple):
    entry: Entry
    preview: Preview
    principal: Principal | None  # None where it is public.
    host: str | None = None  # What the sandbox's server is told, in place of localhost.
    defaults: tuple[tuple[bytes, bytes], ...] = ()  # Headers that go before those of its replies.


def host_of(headers: heads.Headers) -> str:
    """In lower case, without port or final dot."""
    host = next((value for name, value in headers if name == b"host"), b"")
    return host.decode("latin-1").lower().partition(":")[0].rstrip(".")


class Front:
    def __init__(self, server: Server, domain: PreviewDomain, api: ASGIApp) -> None:
        self._server, self._control = server, server.control
        self._domain = domain
        self._api = api
        self._spares = Spares()
        self._audited: set[tuple[str | None, str]] = set()
        self._audited_since = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        host = host_of(scope["headers"])
        if (label := self._domain.label_in(host)) is not None:
            await self._serve(label, scope, receive, send)
        elif self._domain.shares_cookies_with(host):
            refusal = ForbiddenError(
                f"The API does not answer at {host}, which shares cookies with the previews.",
                f"Reach the server by a name in another registered domain than {self._domain.name}.",
            )
            await Responder(scope, send).error(refusal)
        else:
            await self._api(scope, receive, send)

    async def _serve(self, label: str, scope: Scope, receive: Receive, send: Send) -> None:
        peer: Peer = scope["peer"]
        visit, has_begun = Visit(scope, is_tls=self._domain.is_tls), False

        async def pass_on(message: Message) -> None:
            nonlocal has_begun
            has_begun = scope["is_relayed"] = True
            if peer.lost.done():
                raise ClientDisconnect
            await send(message)

        def on_lost(_: object) -> None:
            if call in self._server.open_calls.calls:
                call.end(ClientDisconnect())

        scope["lasts"] = True  # A server that stops does not wait for it.
        call = OpenCall(self._server.open_calls, lambda: self._admit_again(label, visit))
        peer.lost.add_done_callback(on_lost)
        try:
            await self._prepare(label, visit)
            with call:
                await self._answer(label, visit, scope, receive, pass_on)
        except ClientDisconnect:
            peer.cut()
        except CrannogError as error:
            if has_begun or peer.lost.done():
                peer.cut()
            else:
                await _reply(send, error.http_status, f"Crannog: {error}\n".encode(), [])
        finally:
            peer.lost.remove_done_callback(on_lost)

    async def _answer(self, label: str, visit: Visit, scope: Scope, receive: Receive, send: Send) -> None:
        peer: Peer = scope["peer"]
        is_ambiguous = peer.can_switch and has_body(scope["headers"])
        if is_ambiguous or len(visit.headers.getlist("host")) > 1 or visit.target[:1] != b"/":
            raise InvalidRequestError("The request's host, path or framing is ambiguous.")
        entry, preview, principal, *_ = admitted = self._admit(label, visit)
        if principal:
            scope["is_known"] = True  # Its connection no longer counts as a stranger's.
        if principal and "service-worker" in visit.headers:  # It would see a link's token before the server.
            raise ForbiddenError(
                "A private preview cannot have a service worker.", "Forward the port instead."
            )
        if principal and principal.member != entry.record.owner:
            self._audit(principal, entry.record, preview, scope)
        if visit.token and visit.opens_a_page:
            place = preview.origin.encode() + heads.without_credentials(visit.target)
            return await _reply(send, 307, b"", [(b"location", place), *visit.cookie(preview)])
        return await self._pass_on(admitted, visit, scope, receive, send)

    def _admit(self, label: str, visit: Visit) -> Admitted:
        entry, preview = self._control.ports.previews.find(label)
        return Admitted(entry, preview, visit.admit(self._control.keys, entry.record, preview))

    async def _prepare(self, label: str, visit: Visit) -> None:
        """Comes before the visit is held to its admission."""

    async def _pass_on(
        self, admitted: Admitted, visit: Visit, scope: Scope, receive: Receive, send: Send
    ) -> None:
        entry, preview, principal, host, defaults = admitted
        stranger = None if principal else _address_of(scope)
        target, cookie = heads.without_credentials(visit.target), visit.cookie(preview)
        headers = heads.for_sandbox(scope["headers"], preview, host, wants_switch=scope["peer"].can_switch)

        def rewrite(status: int, given: heads.Headers) -> heads.Headers:
            return [*defaults, *heads.for_visitor(status, given, preview), *cookie]

        async def attempt(spare: socket.socket | None) -> bool:
            async with self._control.ports.tunnels.open(entry, preview.port, spare, stranger) as tunnel:
                relay = Relay(tunnel, receive, send)
                try:
                    await relay.carry(scope["method"], target, headers, rewrite)
                except BadGatewayError:
                    if spare and not relay.has_heard:
                        return False
                    raise
                if relay.leaves_stream_clean:
                    self._spares.keep(preview.label, tunnel.stream)
                return True

        # A server may close a spare just as it is used, so only what can be sent twice gets one.
        is_repeatable = scope["method"] in ("GET", "HEAD") and not has_body(headers)
        try:
            if not await attempt(self._spares.take(preview.label) if is_repeatable else None):
                await attempt(None)
        except NotFoundError:
            raise BadGatewayError(f"Nothing listens on port {preview.port} in the sandbox.") from None
        except (SandboxNotRunningError, SandboxFailedError, QuotaError) as error:
            raise (BadGatewayError("The sandbox cannot be woken.") if preview.public else error) from None

    def _admit_again(self, label: str, visit: Visit) -> None:
        try:
            self._admit(label, visit)
        except NotFoundError:
            raise ForbiddenError("The port was closed.") from None

    def _audit(self, principal: Principal, record: SandboxRecord, preview: Preview, scope: Scope) -> None:
        if time.monotonic() - self._audited_since > _AUDIT_SECONDS:
            self._audited, self._audited_since = set(), time.monotonic()
        if (principal.key, preview.label) not in self._audited:
            address, detail = _address_of(scope), f"owner={record.owner} port={preview.port}"
            self._control.audit.record(
                principal, "visit_preview", address, target=record.name, sandbox=record.id, detail=detail
            )
            self._audited.add((principal.key, preview.label))


def _address_of(scope: Scope) -> str:
    return str((scope["client"] or ("",))[0])


async def _reply(send: Send, status: int, text: bytes, headers: heads.Headers) -> None:
    headers = [*_OWN_HEADERS, (b"content-length", b"%d" % len(text)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": text})
