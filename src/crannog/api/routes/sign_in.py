"""Routes that sign a browser in and out."""

import time
from datetime import UTC, datetime

from crannog.api.calls import browser_checks
from crannog.api.calls.route import ANY_KEY, ANYONE, Call, Raw, Routes
from crannog.control.people.browsers import LINK_PREFIX
from crannog.control.principal import Principal
from crannog.model import codec
from crannog.model.dashboard import Link, LinkRequest, SignedIn, SignIn
from crannog.model.errors import InvalidRequestError
from crannog.model.own_user import is_own_user
from crannog.model.people import JoinRequest

routes = Routes()

SESSION = "/v1/browser-session"


@routes.add(
    "POST", "/v1/browser-links", ANY_KEY, body=LinkRequest, returns=Link, status=201, for_browsers=False
)
async def make_browser_link(call: Call) -> Link:
    """Make a link that signs a browser in once, with the caller's rights. The local daemon opens a port."""
    origin = await call.server.open_dashboard(call.body.port)
    for_own_user = bool(origin and call.body.for_own_user)
    return call.control.browsers.make_link(call.principal, origin, for_own_user=for_own_user)


@routes.add("POST", SESSION, ANYONE, body=SignIn, returns=SignedIn, status=201)
async def sign_in(call: Call) -> Raw:
    """Trade a key, an invitation's token or a link's token for a cookie and its proof."""
    control, origin = call.control, browser_checks.require_own_page(call.control, call.request)
    control.confirm_lead()
    principal, new_key = _identify(call, call.body.token.strip())
    if principal.key:
        action = "join" if new_key else "sign_in"
        control.audit.record(principal, action, call.address, target=principal.member)
    credential, expires_at = control.browsers.sign_in(principal, origin)
    control.make_durable()
    reply = SignedIn(credential.proof, datetime.fromtimestamp(expires_at, UTC), new_key)
    cookie = browser_checks.cookie_header(origin, credential.cookie, expires_at - time.time())
    return Raw(codec.encode(reply), "application/json", headers=cookie)


@routes.add("DELETE", SESSION, ANY_KEY, status=204)
async def sign_out(call: Call) -> Raw:
    """End the browser's session, with its streams and terminals."""
    if not (credential := browser_checks.credential_of(call.request)):
        raise InvalidRequestError("Only a browser can sign out.", "`crannog logout` forgets a key.")
    call.control.browsers.sign_out(credential)
    call.server.open_calls.review()
    call.control.make_durable()
    return Raw(b"", "text/plain", headers=browser_checks.cookie_header(credential.origin, "", 0))


def _identify(call: Call, token: str) -> tuple[Principal, str | None]:
    """With the key, if one was made."""
    keys = call.control.keys
    if token.startswith(LINK_PREFIX) or not call.control.serving:
        scope = call.request.scope
        return call.control.browsers.redeem(
            token, lambda: is_own_user(scope["client"], scope["server"])
        ), None
    if token.startswith("crninv_"):
        token = keys.join(JoinRequest(token, "browser")).key
        return keys.authenticate(token), token
    return keys.authenticate(token), None
