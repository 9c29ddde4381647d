"""Who makes a call. Each of these is asked again for as long as the call lasts."""

from collections.abc import Callable
from typing import NamedTuple

from starlette.requests import Request

from crannog.api.e2b.errors import SandboxDownError
from crannog.control.control import Control
from crannog.control.e2b.tokens import for_access, for_traffic
from crannog.control.principal import Principal

SANDBOX_HEADER = "e2b-sandbox-id"
TRAFFIC_HEADER = "e2b-traffic-access-token"


class Identity(NamedTuple):
    principal: Principal
    sandbox: str | None = None  # For a call to a sandbox's port: the one that its token is for.


Identify = Callable[[Control, Request], Identity]


def by_key(control: Control, request: Request) -> Identity:
    return Identity(control.e2b_tokens.behind_key(request.headers.get("x-api-key", "")))


def by_access_token(control: Control, request: Request) -> Identity:
    return holder_of(
        control, request.headers.get(SANDBOX_HEADER, ""), request.headers.get("x-access-token", "")
    )


def by_either_token(control: Control, request: Request) -> Identity:
    """For the few calls to which clients add only the traffic token."""
    if "x-access-token" in request.headers:
        return by_access_token(control, request)
    token = request.headers.get(TRAFFIC_HEADER, "")
    return holder_of(control, request.headers.get(SANDBOX_HEADER, ""), token, for_traffic)


def holder_of(
    control: Control, sandbox_id: str, token: str, purpose: Callable[[str], str] = for_access
) -> Identity:
    if not control.e2b.get(sandbox_id):  # Before the token, which a client of a lost sandbox may not have.
        raise SandboxDownError(sandbox_id)
    return Identity(control.e2b_tokens.behind_token(token, purpose(sandbox_id)), sandbox_id)
