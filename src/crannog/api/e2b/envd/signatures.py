"""Signed URLs. Clients make them from a sandbox's access token, for one path, operation and user."""

import base64
import hashlib
import hmac

import msgspec
from starlette.requests import Request

from crannog.api.calls import parsing
from crannog.api.e2b.identity import SANDBOX_HEADER, Identity, by_access_token, holder_of
from crannog.control.control import Control
from crannog.model.errors import CapacityError, UnauthenticatedError


class FileQuery(msgspec.Struct):
    path: str = ""
    username: str = ""
    signature: str = ""
    signature_expiration: int | None = None


def by_token_or_signature(control: Control, request: Request) -> Identity:
    """A transfer that began in time may outlast its signature, but not the key behind that."""
    if "x-access-token" in request.headers:
        return by_access_token(control, request)
    if "signer" not in request.scope:
        request.scope["signer"] = _find_signer(control, request)
    return holder_of(control, *request.scope["signer"])


def _find_signer(control: Control, request: Request) -> tuple[str, str]:
    query = parsing.read_query(parsing.read_pairs(request.scope["query_string"]), FileQuery)
    if not query.signature:
        raise UnauthenticatedError("The request has neither an access token nor a signature.")
    operation = "write" if request.method == "POST" else "read"
    expiry = query.signature_expiration
    start = hashlib.sha256(f"{query.path}:{operation}:{query.username}:".encode(errors="surrogateescape"))
    given = query.signature.encode(errors="replace")
    # Only a sandbox's own host names it. Otherwise every token is tried, so bad signatures are paced.
    named, tried = request.headers.get(SANDBOX_HEADER), 0
    pace = control.e2b_tokens.pace_of(request.client.host if request.client else "")
    if not named and (wait := pace.spend(0)):
        raise CapacityError("Too many bad signatures have come from this address.").retried_after(wait)
    # With a colon in the user, the signed text could be read as another path and operation.
    for sandbox_id, token in control.e2b.access_tokens(named) if ":" not in query.username else ():
        tried += 1
        digest = start.copy()
        digest.update((token if expiry is None else f"{token}:{expiry}").encode())
        if hmac.compare_digest(b"v1_" + base64.b64encode(digest.digest()).rstrip(b"="), given):
            if expiry is not None and expiry < control.e2b.clock():
                pace.spend(tried)
                raise UnauthenticatedError("signature is already expired")  # E2B's very words.
            return sandbox_id, token
    pace.spend(tried)
    raise UnauthenticatedError("The signature is not valid, or its sandbox is gone.")
