"""What a browser's call must show: the cookie, the page's proof, and the origin that they were made for."""

import re

from starlette.requests import HTTPConnection

from crannog.control.control import Control
from crannog.control.people.browsers import HINT, Credential
from crannog.control.principal import Principal
from crannog.model.dashboard import PROOF_HEADER, SOCKET_PROTOCOL
from crannog.model.errors import ForbiddenError, UnauthenticatedError

_HOST = re.compile(r"([a-z0-9_.-]{1,253}|\[[0-9a-f:.]{2,45}\])(?::([0-9]{1,5}))?")
_LOOPBACK = re.compile(r"localhost|127(\.[0-9]{1,3}){3}|\[::1\]")


def own_origin(control: Control, request: HTTPConnection) -> str:
    """Without TLS nothing vouches for a name, which anyone could have pointed at this machine."""
    host, is_tls = _HOST.fullmatch(request.headers.get("host", "").lower()), _is_tls(control)
    if not host or not (is_tls or _LOOPBACK.fullmatch(host[1])):
        raise ForbiddenError("The dashboard does not answer under this host name.", "Use 127.0.0.1.")
    return f"https://{host[0].removesuffix(':443')}" if is_tls else f"http://{host[0].removesuffix(':80')}"


def require_own_page(control: Control, request: HTTPConnection) -> str:
    """Gives the origin. To SameSite a sandbox's page may be of the same site, so that is not enough."""
    origin, headers = own_origin(control, request), request.headers
    unsaid = origin if request.scope.get("method") == "GET" else None  # Browsers name it in all other calls.
    if (
        headers.get("origin", unsaid) != origin
        or headers.get("sec-fetch-site", "same-origin") != "same-origin"
    ):
        raise ForbiddenError(
            f"The call did not come from the dashboard at {origin}.",
            "A proxy in front must pass on the Host header.",
        )
    if not proof_in(request):
        raise UnauthenticatedError(f"The call lacks the header {PROOF_HEADER}.", HINT)
    return origin


def proof_in(request: HTTPConnection) -> str:
    """A page cannot give a WebSocket headers."""
    match request.scope.get("subprotocols"):
        case [first, str(proof)] if first == SOCKET_PROTOCOL:
            return proof
    return request.headers.get(PROOF_HEADER, "")


def authenticate_browser(control: Control, request: HTTPConnection) -> Principal:
    origin, proof = require_own_page(control, request), proof_in(request)
    wanted = _cookie_name(origin)
    for cookie in ";".join(request.headers.getlist("cookie")).split(";"):  # Another port may have added one.
        name, _, value = cookie.strip().partition("=")
        if name == wanted and control.browsers.knows(credential := Credential(value, proof, origin)):
            request.scope["browser"] = credential
            return control.browsers.authenticate(credential)
    raise UnauthenticatedError(
        f"This browser is not signed in: it lacks the cookie, or that cookie's proof in {PROOF_HEADER}.", HINT
    )


def credential_of(request: HTTPConnection) -> Credential | None:
    """Of a call that has been authenticated. None unless it is a browser's."""
    return request.scope.get("browser")


def cookie_header(origin: str, value: str, seconds: float) -> dict[str, str]:
    attributes = f"Path=/; Max-Age={seconds:.0f}; HttpOnly; SameSite=Strict"
    secure = "; Secure" if origin.startswith("https:") else ""
    return {"set-cookie": f"{_cookie_name(origin)}={value}; {attributes}{secure}"}


def _cookie_name(origin: str) -> str:
    """With the port, so that two dashboards on one host do not sign each other out."""
    port = re.search(r":([0-9]+)$", origin)
    return f"{'__Host-' if origin.startswith('https:') else ''}crannog_session{f'_{port[1]}' if port else ''}"


def _is_tls(control: Control) -> bool:
    return bool(control.serving and (control.serving.tls_cert or control.serving.behind_proxy))
