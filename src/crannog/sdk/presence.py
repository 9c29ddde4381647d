"""Shows a server that this process lives, by one connection that is kept open from a thread.

A process that is suspended or in a debugger keeps it, because the kernel does.
"""

from __future__ import annotations

import copy
import math
import os
import threading
import time

from crannog.model.errors import CrannogError, ForbiddenError, UnauthenticatedError
from crannog.sdk.client import Client
from crannog.sdk.connection import ServerConnection
from crannog.sdk.outage import Outage
from crannog.sdk.server import Server
from crannog.sdk.sync.api import Api

_REFUSED_SECONDS = 1


class Presence:
    def __init__(self, shared: Server, home: str) -> None:
        self.token = os.urandom(16).hex()
        server = copy.copy(shared)
        server.on_connection = self._note
        server.has_answered = True  # This request never gets an answer to tell by.
        self._client = Client.of_server(server, home)
        self._client.patience = math.inf
        self._client.on_outage = lambda _: None
        self._connection: ServerConnection | None = None
        self._held: set[str] = set()
        self._lock = threading.Lock()
        self._is_kept = False

    def hold(self, thing: str) -> None:
        with self._lock:
            self._held.add(thing)
            if not self._is_kept:
                self._is_kept = True
                threading.Thread(target=self._keep, name="crannog-presence", daemon=True).start()

    def release(self, thing: str) -> None:
        """The connection stays for the next block, but is not opened again while nothing is held."""
        with self._lock:
            self._held.discard(thing)

    def disown(self) -> None:
        if self._connection:
            self._connection.close()

    def _note(self, connection: ServerConnection) -> None:
        self._connection = connection

    def _keep(self) -> None:
        outage, pause = Outage(self._client, patient=True), 0.0
        while self._is_needed():
            time.sleep(pause)
            try:
                Api(self._client).call("GET", f"/v1/presence/{self.token}", once=True)
                pause = _REFUSED_SECONDS
            except ConnectionError as error:
                pause = outage.pause_after(error, was_connected=True)
            except (UnauthenticatedError, ForbiddenError):
                self._is_kept = False
                return
            except CrannogError:
                pause = _REFUSED_SECONDS

    def _is_needed(self) -> bool:
        with self._lock:
            self._is_kept = bool(self._held)
            return self._is_kept


_presences: dict[tuple[str, str | None], Presence] = {}


def presence_at(server: Server, home: str) -> Presence:
    key = server.address.url, server.key
    return _presences.get(key) or _presences.setdefault(key, Presence(server, home))


def _leave_to_parent() -> None:
    while _presences:
        _presences.popitem()[1].disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
