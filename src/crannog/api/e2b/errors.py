"""Errors in E2B's form."""

import math

from crannog.api.calls.route import Raw
from crannog.model import codec
from crannog.model.errors import CrannogError, ForbiddenError, UnsupportedError

# E2B's clients know only some statuses, and retry those from 502 up.
_STATUSES = {413: 400, 422: 400, 424: 500}


class SandboxDownError(ForbiddenError):
    """At a sandbox's port: it is gone or paused. As a refusal, it also ends the calls that are open."""

    code = "sandbox_down"
    http_status = 502

    def __init__(self, sandbox_id: str, is_paused: bool = False) -> None:
        # Clients look for "was not found".
        why = "it is paused" if is_paused else "it was killed, or its timeout passed"
        super().__init__(f"The sandbox {sandbox_id[:64]!r} was not found running: {why}.")


def refuse_any(features: dict[str, object]) -> None:
    """Each is named, with whether it was asked for."""
    for feature, is_asked in features.items():
        if is_asked:
            raise UnsupportedError(f"Crannog does not support {feature}.")


def as_json(error: CrannogError, has_begun: bool = False) -> Raw | None:
    """A reply that has begun cannot carry it, and is cut off."""
    status = _STATUSES.get(error.http_status, error.http_status)
    headers = {"retry-after": str(math.ceil(error.retry_after))} if error.retry_after else {}
    body = codec.encode({"code": status, "message": str(error)})
    return None if has_begun else Raw(body, "application/json", status, headers)
