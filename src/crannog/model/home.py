"""Where the local daemon keeps its state. Clients need only the socket."""

import os

# sun_path holds 108 bytes, with the terminator.
_MAX_SOCKET_PATH = 107


def local_home() -> str:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.path.realpath(os.path.expanduser(os.environ.get("CRANNOG_HOME") or f"{data}/crannog"))


def daemon_socket(home: str) -> str:
    return os.path.join(home, "daemon.sock")


def daemon_lock(home: str) -> str:
    """Locked by the daemon for as long as it lives."""
    return os.path.join(home, "daemon.lock")


def daemon_log(home: str) -> str:
    return os.path.join(home, "daemon.log")


class SocketPath:
    """A name for a unix socket that fits, however deep its directory lies."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._directory: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= _MAX_SOCKET_PATH:
            return self._path
        directory, name = os.path.split(self._path)
        self._directory = os.open(directory, os.O_RDONLY)
        return f"/proc/self/fd/{self._directory}/{name}"

    def __exit__(self, *_: object) -> None:
        if self._directory is not None:
            os.close(self._directory)
