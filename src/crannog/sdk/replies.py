"""Reads the errors in replies, which may come from a proxy or a stranger as well as from Crannog."""

from __future__ import annotations

import json
import time

from crannog.model import errors

_SERVER_IS_AWAY = (502, 503, 504)
_BY_STATUS = {
    kind.http_status: kind
    for kind in (errors.UnauthenticatedError, errors.ForbiddenError, errors.TooLargeError, errors.QuotaError)
}


class ServerAwayError(ConnectionError):
    """A proxy cannot reach the server behind it."""


def error_in_frame(payload: bytes | memoryview) -> errors.CrannogError:
    return _own_error(bytes(payload)) or errors.CrannogError("The stream ended with a malformed error.")


def error_in_reply(status: int, headers: dict[bytes, bytes], body: bytes) -> Exception:
    error = _own_error(body)
    if not error and status in _SERVER_IS_AWAY:
        return ServerAwayError(f"a proxy answered {status}")
    if not error and (place := headers.get(b"location")):
        error = errors.UnreachableError(
            f"The server redirects to {place[:200].decode(errors='replace')}.",
            "A key is not sent on to another address. Use the server's own.",
        )
    error = error or _BY_STATUS.get(status, errors.CrannogError)(
        f"The server answered {status}: {body[:200].decode(errors='replace')}"
    )
    if wait := headers.get(b"retry-after"):
        error.retry_after = _seconds(wait.decode("latin-1").strip())
    return error


def next_page(headers: dict[bytes, bytes]) -> str | None:
    """Only a path is followed, so a key stays with its server."""
    if b"link" not in headers:
        return None
    import re

    match = re.search(rb'<([^>]*)>[^,]*;\s*rel="?next\b', headers[b"link"])
    if match and not re.fullmatch(rb"/[!-~]*", match[1]):
        raise errors.CrannogError("The server's link to the next page is not a path.")
    return match[1].decode() if match else None


def _own_error(body: bytes) -> errors.CrannogError | None:
    try:
        fields = json.loads(body)
        return errors.from_wire(fields["code"], fields["message"], fields.get("hint", ""))
    except (ValueError, LookupError, TypeError):
        return None


def _seconds(text: str) -> float | None:
    from email.utils import parsedate_to_datetime

    try:
        seconds = float(text) if text[:1].isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
    except ValueError:
        return None
    return max(seconds, 0)
