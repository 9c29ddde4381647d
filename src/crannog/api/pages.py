"""Stands before the API, and serves the dashboard's page and its assets."""

import asyncio
import functools
import gzip
import re
import secrets
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from crannog.api.calls.browser_checks import own_origin
from crannog.api.calls.responses import Responder
from crannog.api.calls.route import Raw, Server
from crannog.model.dashboard import PROOF_HEADER
from crannog.model.errors import CrannogError, NotFoundError

STATIC = Path(__file__).parent.parent / "web" / "static"

_ENTRANCES = ("/", "/join", "/ui")
_ASSET = re.compile(r"/ui/assets/([A-Za-z0-9_-][A-Za-z0-9_.-]{0,200})")
_MEDIA_TYPES = {
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".txt": "text/plain; charset=utf-8",
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".woff2": "font/woff2",
}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{}'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; worker-src 'none'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
_GUARDS = {
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "referrer-policy": "no-referrer",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}
_FOR_EVER = {"cache-control": "public, max-age=31536000, immutable", "vary": "accept-encoding"}
_PROOF = PROOF_HEADER.encode()


class Pages:
    def __init__(self, server: Server, api: ASGIApp) -> None:
        self._server = server
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        if scope.get("method") not in ("GET", "HEAD") or not (path in _ENTRANCES or path.startswith("/ui/")):
            is_from_page = any(name == _PROOF for name, _ in scope["headers"])
            return await self._api(scope, receive, _guarded(send) if is_from_page else send)
        responder, request = Responder(scope, _guarded(send)), HTTPConnection(scope)
        try:
            own_origin(self._server.control, request)
            reply = await _answer(path, "gzip" in request.headers.get("accept-encoding", ""))
        except CrannogError as error:
            return await responder.error(error)
        return await responder.whole(reply.status or 200, reply.body, reply.media_type, reply.headers)


async def _answer(path: str, takes_gzip: bool) -> Raw:
    if path in _ENTRANCES:  # The browser keeps an invitation's fragment.
        return Raw(b"", "text/plain", 302, {"location": "/ui/"})
    try:
        if asset := _ASSET.fullmatch(path):
            return await asyncio.to_thread(_asset, asset[1], takes_gzip)
        if not path.startswith("/ui/assets/"):
            nonce = secrets.token_urlsafe(18)
            page = (STATIC / "index.html").read_bytes().replace(b"__CSP_NONCE__", nonce.encode())
            policy = {"content-security-policy": _PAGE_POLICY.format(nonce)}
            return Raw(page, "text/html; charset=utf-8", headers=policy)
    except FileNotFoundError:
        pass
    raise NotFoundError("The dashboard has no such file.", "Load the page again.")


@functools.cache
def _asset(name: str, takes_gzip: bool) -> Raw:
    """Its name holds a hash of its content."""
    file = STATIC / "assets" / name
    content, media_type = file.read_bytes(), _MEDIA_TYPES.get(file.suffix, "application/octet-stream")
    if takes_gzip:
        return Raw(gzip.compress(content, 6), media_type, headers=_FOR_EVER | {"content-encoding": "gzip"})
    return Raw(content, media_type, headers=_FOR_EVER)


def _guarded(send: Send) -> Send:
    """Adds each guard that the response has not set itself."""

    async def send_guarded(message: Message) -> None:
        if message["type"] == "http.response.start":
            guards = {name.encode(): value.encode() for name, value in _GUARDS.items()}
            message["headers"] = list((guards | dict(message["headers"])).items())
        await send(message)

    return send_guarded
