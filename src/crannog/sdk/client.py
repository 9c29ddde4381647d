"""Which Crannog to talk to, and the connections that are open to it."""

from __future__ import annotations

import _socket
import os

from crannog.model.errors import UnsupportedError
from crannog.model.home import local_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MAX_IDLE = 32


def restart_notice(sandbox: str) -> str:
    return (
        f"{sandbox} woke from hibernation: its files are kept, and its processes were restarted or are gone"
    )


def _log_restart(sandbox: str) -> None:
    import logging

    logging.getLogger("crannog").warning(restart_notice(sandbox))


class Client:
    """One client serves any number of threads and event loops, and survives a fork.

    `home` picks a local daemon other than that of CRANNOG_HOME.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        if url := url or (None if home else os.environ.get("CRANNOG_URL")):
            raise UnsupportedError(
                f"This version of Crannog runs sandboxes on this machine only, and cannot use {url}.",
                "Unset CRANNOG_URL, and give no url.",
            )
        self.api_key = api_key or os.environ.get("CRANNOG_API_KEY")
        self.home = os.path.realpath(home) if home else local_home()
        self.on_restart: Callable[[str], None] = _log_restart  # Told of a sandbox that woke from disk.
        self._idle: list[_socket.socket] = []
        self._pid = os.getpid()

    def take_connection(self) -> _socket.socket | None:
        if self._pid != os.getpid():  # The parent is still using them.
            self._pid = os.getpid()
            self.close()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def keep_connection(self, connection: _socket.socket) -> None:
        if len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self.close()


_defaults: dict[tuple[str | None, ...], Client] = {}


def default_client() -> Client:
    key = tuple(os.environ.get(name) for name in ("CRANNOG_URL", "CRANNOG_HOME", "XDG_DATA_HOME", "HOME"))
    if key not in _defaults:
        _defaults[key] = Client()
    return _defaults[key]
