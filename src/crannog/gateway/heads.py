"""Checking and rewriting the heads of opened HTTP messages. Nothing here touches the network."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

import h11

from crannog.gateway.credentials import Credential, Headers, authenticate
from crannog.gateway.http_parser import MAX_HEAD_BYTES
from crannog.gateway.masking import Masker
from crannog.gateway.names import Host, canonical_host, split_port
from crannog.gateway.refusal import Refusal

# A lone CR or LF, or a folded line. h11 would mend these, and others read them differently.
_ODD_LINE_END = re.compile(rb"\r(?!\n)|(?<!\r)\n|\n[ \t]")
_METHOD_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_METHOD_IN_QUERY = re.compile(rb"[?&;]_method=([^&;]*)")
_STATUSES = {
    "bad-request": HTTPStatus.BAD_REQUEST,
    "name-mismatch": HTTPStatus.MISDIRECTED_REQUEST,
    "bad-certificate": HTTPStatus.BAD_GATEWAY,
    "unreachable": HTTPStatus.BAD_GATEWAY,
}


def check_request(request: h11.Request, raw: bytes, host: Host) -> None:
    """Raises Refusal unless it has one meaning, and is for `host`."""
    if request.http_version not in (b"1.0", b"1.1"):
        raise Refusal("bad-request", "traffic that the gateway opens must be HTTP/1")
    if len(raw) > MAX_HEAD_BYTES:
        raise Refusal("bad-request", "the request's head is too large")
    if _ODD_LINE_END.search(raw) or is_framed_twice(request):
        raise Refusal("bad-request", "the request's framing is ambiguous")
    is_path = request.target.startswith(b"/") or (request.method, request.target) == (b"OPTIONS", b"*")
    if request.method in (b"CONNECT", b"TRACE") or not is_path:
        raise Refusal("bad-request", "CONNECT, TRACE and requests meant for a proxy are not passed on")
    try:
        named = canonical_host(split_port(b"".join(_values(request, b"host")).decode())[0])
    except ValueError:
        named = None
    if named != host:
        raise Refusal("name-mismatch", f"the request names {named or 'no host'}")


def is_framed_twice(message: h11.Request | h11.Response) -> bool:
    return bool(_values(message, b"transfer-encoding")) and (
        bool(_values(message, b"content-length")) or message.http_version == b"1.0"
    )


def methods_of(request: h11.Request) -> frozenset[str]:
    methods = (request.method, *_values(request, *_METHOD_OVERRIDES))
    in_query = _METHOD_IN_QUERY.findall(unquote_to_bytes(request.target))
    return frozenset(method.decode("latin-1") for method in (*methods, *in_query))


def for_server(request: h11.Request, credentials: Sequence[Credential], is_screened: bool) -> h11.Request:
    headers: Headers = request.headers.raw_items()
    # After an upgrade to another form of HTTP, requests would pass unseen.
    upgrade = b",".join(_values(request, b"upgrade")).lower()
    if b"h2" in upgrade or (is_screened and upgrade != b"websocket"):
        headers = _without(headers, b"upgrade")
    if credentials:  # A compressed echo could not be masked.
        headers = [*_without(headers, b"accept-encoding"), (b"Accept-Encoding", b"identity")]
        headers = authenticate(headers, credentials)
    return h11.Request(method=request.method, target=request.target, headers=headers)


def for_client(
    response: h11.Response | h11.InformationalResponse, masker: Masker
) -> h11.Response | h11.InformationalResponse:
    headers = masked(response.headers.raw_items(), masker)
    if response.http_version == b"1.0" and isinstance(response, h11.Response):
        headers = [*_without(headers, b"connection"), (b"Connection", b"close")]
    return type(response)(
        status_code=response.status_code, headers=headers, reason=masker.mask(response.reason)
    )


def masked(headers: Headers, masker: Masker) -> Headers:
    return [(masker.mask(name), masker.mask(value)) for name, value in headers]


def explanation(host: Host, refusal: Refusal) -> bytes:
    """A whole response, after which the connection closes."""
    status = _STATUSES.get(refusal.reason, HTTPStatus.FORBIDDEN)
    facts = "; ".join(filter(None, (refusal.reason, refusal.detail, refusal.rule and f"rule {refusal.rule}")))
    body = f"Crannog's gateway did not pass on this request to {host}: {facts}.\n".encode()
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Crannog-Reason: {refusal.reason}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    ).encode() + body


def _values(message: h11.Request | h11.Response, *names: bytes) -> list[bytes]:
    return [value for name, value in message.headers if name in names]


def _without(headers: Headers, name: bytes) -> Headers:
    return [header for header in headers if header[0].lower() != name]
