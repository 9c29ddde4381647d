"""Decides whether, and how soon, to try again after a connection has failed."""

from __future__ import annotations

import os
import time

from crannog.model.errors import UnreachableError
from crannog.sdk.client import Client
from crannog.sdk.replies import ServerAwayError

ATTEMPTS = 3
_LOCAL_ATTEMPTS = 2 * ATTEMPTS  # A daemon's death can cost two: its listener outlasts its connections.
_CALL_SECONDS = 30
_PROXY_SECONDS = 10
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 5
_NOTICE_SECONDS = 2
_HEALTHY_SECONDS = 10


class Outage:
    """Its clock is the monotonic one, so the time that a laptop sleeps uses up no patience."""

    def __init__(self, client: Client, *, patient: bool) -> None:
        """A stream is `patient`, and so is a call that waits for something in a sandbox."""
        self._client = client
        self._patient = patient
        self._failures = 0
        self._began = self._tried_at = time.monotonic()
        self._is_announced = False

    def end(self) -> None:
        self._failures = 0

    def pause_after(self, error: OSError, *, was_connected: bool) -> float:
        """Seconds to wait before the next try. Raises if there is to be none."""
        client, now = self._client, time.monotonic()
        if client.server and self._patient and was_connected and now - self._tried_at > _HEALTHY_SECONDS:
            self.end()  # Proxies cut a connection that has been quiet for long.
        if not self._failures:
            self._began = now
        self._failures += 1
        if client.server and client.server.has_answered:
            patience = client.patience if self._patient else min(client.patience, _CALL_SECONDS)
        elif isinstance(error, ServerAwayError):  # The address is likely right, and the server restarting.
            patience = min(client.patience, _PROXY_SECONDS)
        elif was_connected and self._failures < (ATTEMPTS if client.server else _LOCAL_ATTEMPTS):
            return 0
        else:
            raise lost(client, error) from None
        if now - self._began >= patience and self._failures >= ATTEMPTS:
            raise lost(client, error) from None
        if now - self._began >= _NOTICE_SECONDS and not self._is_announced:
            self._is_announced = True
            client.on_outage(f"the connection to {client.url} is lost; trying again")
        # Spread out, so that a server that has restarted does not get all its clients at once.
        longest = min(_FIRST_PAUSE * (2.0 ** min(self._failures - 1, 10) - 1), _LONGEST_PAUSE)
        pause = longest * (0.5 + os.urandom(1)[0] / 512)
        self._tried_at = now + pause
        return pause


def lost(client: Client, error: OSError) -> UnreachableError:
    cause = error.strerror or str(error) or "no answer in time"
    if not client.server:
        return UnreachableError(
            f"The connection to the daemon failed: {cause}.", "`crannog daemon logs` may say why."
        )
    return UnreachableError(
        f"The connection to {client.url} failed: {cause}.",
        "A command that was started there goes on."
        if client.server.has_answered
        else "Check the address, whether it is http or https, and that the server runs.",
    )
