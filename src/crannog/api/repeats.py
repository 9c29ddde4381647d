"""A page that is left open asks the same again and again, which must not bury the audit log."""

import time

from starlette.requests import HTTPConnection

from crannog.api.browser_checks import credential_of

_SECONDS = 300
_MAX_KEPT = 1000


class Repeats:
    def __init__(self) -> None:
        self._seen: set[tuple[object, ...]] = set()
        self._since = time.monotonic()

    def is_repeat(self, request: HTTPConnection) -> bool:
        """Whether this browser has lately read the very same."""
        if not (credential := credential_of(request)) or request.scope.get("method") != "GET":
            return False
        if time.monotonic() - self._since > _SECONDS or len(self._seen) > _MAX_KEPT:
            self._seen, self._since = set(), time.monotonic()
        reading = credential, *request.path_params.values(), request.scope["query_string"]
        was_seen = reading in self._seen
        self._seen.add(reading)
        return was_seen
