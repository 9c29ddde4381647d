"""Connections that have shown no credential. They must not use up the server's descriptors or memory."""

import resource
from typing import Protocol

MAX_STRANGERS = 4096


class Connection(Protocol):
    def evict(self) -> None: ...


class Strangers:
    """The one that has waited longest makes room. To refuse the newest would lock everyone out."""

    def __init__(self) -> None:
        self._connections: dict[Connection, None] = {}

    def add(self, connection: Connection) -> None:
        self.discard(connection)
        self._connections[connection] = None
        most = min(MAX_STRANGERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)
        while len(self._connections) > most:
            self.discard(oldest := next(iter(self._connections)))
            oldest.evict()

    def discard(self, connection: Connection) -> None:
        self._connections.pop(connection, None)


STRANGERS = Strangers()  # Of all ports, since they share the process's descriptors.
