"""Which Crannog to talk to, and the connections that are open to it."""

from __future__ import annotations

import os

from crannog.model.home import local_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    import ssl
    from collections.abc import Callable

    from crannog.sdk.connection import ServerConnection
    from crannog.sdk.server import Server

    Connection = _socket.socket | ServerConnection

_MAX_IDLE = 32
_PATIENCE_SECONDS = 3600


def restart_notice(sandbox: str) -> str:
    return (
        f"{sandbox} woke from hibernation: its files are kept, and its processes were restarted or are gone"
    )


def loss_notice(sandbox: str, reason: str) -> str:
    return f"{sandbox} has its files but not its processes. {reason}"


def _log(message: str) -> None:
    import logging

    logging.getLogger("crannog").warning(message)


def key_in_environment(url: str | None) -> str:
    """CRANNOG_API_KEY, unless CRANNOG_URL says that it is for another server."""
    if url and (own := os.environ.get("CRANNOG_URL")) and own != url:
        from crannog.sdk.server import Address

        if Address(own).url != Address(url).url:
            return ""
    return os.environ.get("CRANNOG_API_KEY", "")


class Client:
    """One client serves any number of threads and event loops, and survives a fork.

    `url` defaults to CRANNOG_URL, and else the local daemon is used. `api_key` defaults to CRANNOG_API_KEY,
    and else to what `crannog login` saved for that very URL. `ca` is the file of a private authority.
    `patience` is how many seconds a stream waits for a server that has gone away; other calls wait up to 30.
    `home` picks a local daemon other than that of CRANNOG_HOME.
    """

    # Told of a sandbox that woke with only its files, of why one lacks processes that it should have,
    # and of a server that has been out of reach for a while.
    on_restart: Callable[[str], None] = staticmethod(lambda sandbox: _log(restart_notice(sandbox)))
    on_loss: Callable[[str, str], None] = staticmethod(lambda *what: _log(loss_notice(*what)))
    on_outage: Callable[[str], None] = staticmethod(_log)

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        ca: str | os.PathLike[str] | None = None,
        patience: float = _PATIENCE_SECONDS,
        home: str | os.PathLike[str] | None = None,
    ) -> None:
        self.api_key = (api_key or key_in_environment(url)).strip() or None
        self.home = os.path.realpath(home) if home else local_home()
        self.patience = patience
        self.server: Server | None = None
        self._idle: list[Connection] = []
        self._pid = os.getpid()
        if url := url or (None if home else os.environ.get("CRANNOG_URL")):
            self._use_server(url, ca)

    @classmethod
    def cloud(cls) -> Client:
        """The server of CRANNOG_URL, or else of `crannog login`. It never falls back to the local daemon."""
        from crannog.sdk.saved_login import cloud_url

        return cls(cloud_url(local_home()))

    @classmethod
    def of_server(cls, server: Server, home: str) -> Client:
        """With just what `server` has: nothing from the environment or a saved login."""
        client = cls(home=home)
        client.server, client.api_key = server, server.key
        return client

    @property
    def url(self) -> str | None:
        """None for the local daemon."""
        return self.server.address.url if self.server else None

    def tls_context(self) -> ssl.SSLContext | None:
        """What verifies the server's certificate. None unless `url` is https."""
        return self.server.tls_context() if self.server and self.server.address.is_tls else None

    def _use_server(self, url: str, ca: str | os.PathLike[str] | None) -> None:
        from crannog.sdk.saved_login import read_login
        from crannog.sdk.server import Address, Server, read_authority

        address, authority = Address(url), read_authority(ca) if ca else None
        needs_login = not self.api_key or (address.is_tls and not authority)
        if needs_login and (login := read_login(self.home)) and login.url == address.url:
            self.api_key, authority = self.api_key or login.key, authority or login.authority
        self.server = Server(address, self.api_key, authority)

    def take_connection(self, max_idle_seconds: float) -> Connection | None:
        """Only a connection to a server goes stale with time."""
        if self._pid != os.getpid():  # The parent is still using them.
            self._pid = os.getpid()
            self.close()
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if not hasattr(connection, "is_fresh") or connection.is_fresh(max_idle_seconds):
                return connection
            connection.close()

    def keep_connection(self, connection: Connection) -> None:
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


_DECIDING_VARIABLES = ("CRANNOG_URL", "CRANNOG_API_KEY", "CRANNOG_HOME", "XDG_DATA_HOME", "HOME")
_defaults: dict[tuple[str | None, ...], Client] = {}


def default_client() -> Client:
    key = tuple(map(os.environ.get, _DECIDING_VARIABLES))
    if key not in _defaults:
        _defaults[key] = Client()
    return _defaults[key]
