"""Rewrites heads between a visitor and a sandbox's server. Nothing here touches the network.

The server is told that it is at `http://localhost:PORT`, which is what development servers trust.
"""

import re

from crannog.control.ports.previews import TOKEN_PATH
from crannog.store.records import Preview

Headers = list[tuple[bytes, bytes]]

# A key, an invitation or a port's token.
_CREDENTIAL = re.compile(
    rb"(?:%s)?crn[a-z]{0,8}_[0-9a-f]{12}_[0-9a-f]{48}|e2b_[0-9a-f]{60}" % TOKEN_PATH.encode()
)
_OWN_COOKIE = re.compile(rb"[\s=]*(?:__(?:host|secure)-)?crannog[_-]", re.IGNORECASE)
_LOOPBACK_URL = re.compile(rb"http://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):(\d{1,5})(?=[/?#]|$)")
_HOP_BY_HOP = b"connection keep-alive te trailer upgrade proxy- "
_NOT_INWARD = tuple((_HOP_BY_HOP + b"host expect forwarded x-forwarded- x-real-ip crannog- http2-").split())
# These would act on other hosts than the preview's own, command a proxy in front, or have the
# browser report a link's token.
_NOT_OUTWARD = tuple(
    (
        _HOP_BY_HOP + b"transfer-encoding set-cookie2 clear-site-data alt-svc origin-agent-cluster "
        b"x-accel- x-sendfile surrogate-control cdn-cache-control crannog- "
        b"nel report-to reporting-endpoints"
    ).split()
)
_SWITCH = [(b"connection", b"Upgrade"), (b"upgrade", b"websocket")]


def without_credentials(text: bytes) -> bytes:
    return _CREDENTIAL.sub(b"", text)


def for_sandbox(
    headers: Headers, preview: Preview, mask: str | None = None, *, wants_switch: bool
) -> Headers:
    host, origin = (mask or f"localhost:{preview.port}").encode(), preview.origin.encode()
    passed = [(b"host", host), (b"crannog-origin", origin)]
    for name, value in _except(headers, _NOT_INWARD):
        if name == b"cookie":
            cookies = [each.strip() for each in value.split(b";")]
            value = b"; ".join(
                c for c in cookies if c and not (_OWN_COOKIE.match(c) or _CREDENTIAL.search(c))
            )
            if not value:
                continue
        elif name in (b"origin", b"referer"):
            value = without_credentials(value)
            if value == origin or value.startswith((origin + b"/", origin + b"?")):
                value = b"http://" + host + value.removeprefix(origin)
        elif _CREDENTIAL.search(value):
            continue
        passed.append((name, value))
    return passed + (_SWITCH if wants_switch else [])


def for_visitor(status: int, headers: Headers, preview: Preview) -> Headers:
    # The first keeps two previews' pages from joining by `document.domain`, the second nginx from gathering.
    passed = [(b"origin-agent-cluster", b"?1"), (b"x-accel-buffering", b"no")]
    has_length = status not in (101, 204, 304) and all(name != b"transfer-encoding" for name, _ in headers)
    for name, value in _except(headers, _NOT_OUTWARD):
        if name == b"set-cookie":
            if _OWN_COOKIE.match(value):
                continue
            pair, *attributes = value.split(b";")
            value = b";".join([pair, *(a for a in attributes if not a.strip().lower().startswith(b"domain"))])
        elif name == b"location" and (url := _LOOPBACK_URL.match(value)) and int(url[1]) == preview.port:
            value = preview.origin.encode() + value[url.end() :]
        elif name == b"content-length" and not has_length:
            continue
        passed.append((name, value))
    if status == 101:
        return passed + _SWITCH
    return passed if preview.public else [*passed, (b"cache-control", b"private")]


def _except(headers: Headers, unwanted: tuple[bytes, ...]) -> Headers:
    """A name that ends in a hyphen stands for all that begin with it."""
    return [
        (name, value)
        for name, value in headers
        if not name.startswith(unwanted)
        or not any(name == each or (each.endswith(b"-") and name.startswith(each)) for each in unwanted)
    ]
