"""A page that is left open asks the same again and again, which must not bury the audit log."""

import time

from starlette.requests import HTTPConnection

from crannog.api.calls.browser_checks import credential_of

_SECONDS = 300
_MAX_KEPT = 1000


class Repeats:
    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()
        self._since = time.monotonic()

    def is_repeat(self, request: HTTPConnection) -> bool:
        """Whether this browser has lately read the very same."""
        if time.monotonic() - self._since > _SECONDS or len(self._seen) > _MAX_KEPT:
            self._seen, self._since = set(), time.monotonic()
        return _reading(request) in self._seen

    def note_success(self, request: HTTPConnection) -> None:
        """Or an entry that tells of a failure would stand for reads that worked."""
        if reading := _reading(request):
            self._seen.add(reading)


def _reading(request: HTTPConnection) -> tuple[object, ...] | None:
    if not (credential := credential_of(request)) or request.scope.get("method") != "GET":
        return None
    return credential, *request.path_params.values(), request.scope["query_string"]
