"""Reading a registry's replies, and telling those that are worth another try."""

import contextlib
from collections.abc import Iterator

from urllib3 import BaseHTTPResponse, Retry, exceptions
from urllib3.util import parse_url

from crannog.images.oci.streams import PIECE
from crannog.images.oci.transport import TransientError, explain

_TRANSIENT = (408, 429, 500, 502, 503, 504)


def host_of(response: BaseHTTPResponse) -> str:
    return parse_url(response.url or "").netloc or ""


def body_of(response: BaseHTTPResponse) -> Iterator[bytes]:
    try:
        while chunk := response.read(PIECE):
            yield chunk
    except exceptions.HTTPError as error:
        raise explain(error, host_of(response)) from None
    finally:
        response.close()


def raise_if_transient(response: BaseHTTPResponse) -> None:
    if response.status not in _TRANSIENT:
        return
    response.close()
    error = TransientError(f"{host_of(response)} answered {response.status}.")
    if response.status == 429:
        error = TransientError(
            f"{host_of(response)} answered 429: too many requests.",
            "Wait, log in with `docker login`, or set registry_mirror.",
        )
    with contextlib.suppress(exceptions.InvalidHeader, OverflowError, ValueError):
        error.wait = Retry().get_retry_after(response)
    raise error
