"""Starts the local daemon, and waits for it to end. The home's lock decides who may start one."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time

from crannog.model.errors import UnreachableError, UnsupportedError, from_os_error
from crannog.model.home import SocketPath, daemon_lock, daemon_log, daemon_socket

_START_SECONDS = 120
_POLL_SECONDS = 0.01
_MAX_LOG = 4 << 20


def is_listening(home: str) -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as probe, SocketPath(daemon_socket(home)) as path:
            probe.connect(path)
    except OSError:
        return False
    return True


def ensure_running(home: str) -> None:
    if sys.platform != "linux":
        raise UnsupportedError("Sandboxes run on Linux only.", "On Windows, use WSL 2.")
    try:
        _prepare_home(home)
    except OSError as error:
        raise from_os_error(error) from None
    deadline = time.monotonic() + _START_SECONDS
    daemon: subprocess.Popen[bytes] | None = None
    while not is_listening(home):
        if daemon and daemon.poll() is not None:
            raise UnreachableError(
                f"The daemon did not start: {_last_words(home)}", f"See {daemon_log(home)}."
            )
        if time.monotonic() > deadline:
            raise UnreachableError(
                "The daemon holds its lock but does not answer.", f"See {daemon_log(home)}."
            )
        if not daemon and (lock := _try_lock(home)) is not None:
            daemon = _spawn(home, lock)
        time.sleep(_POLL_SECONDS)
    if daemon:  # So that it leaves no zombie in a program that outlives it.
        threading.Thread(target=daemon.wait, daemon=True).start()


def wait_until_gone(pid: int) -> None:
    with (
        contextlib.suppress(FileNotFoundError, ProcessLookupError),
        open(f"/proc/{pid}/stat", "rb", 0) as status,
    ):
        # The open file stays with this process, even if its number is given to another.
        while os.pread(status.fileno(), 4096, 0).rpartition(b") ")[2][:1] != b"Z":
            time.sleep(_POLL_SECONDS)


def _prepare_home(home: str) -> None:
    os.makedirs(home, mode=0o700, exist_ok=True)
    status = os.stat(home)
    if status.st_uid != os.geteuid():
        raise UnsupportedError(
            f"{home} belongs to another user.", "Set CRANNOG_HOME to a directory of your own."
        )
    if status.st_mode & 0o077:
        os.chmod(home, 0o700)


def _try_lock(home: str) -> int | None:
    import fcntl

    lock = os.open(daemon_lock(home), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock


def _spawn(home: str, lock: int) -> subprocess.Popen[bytes]:
    path = daemon_log(home)
    if os.path.exists(path) and os.path.getsize(path) > _MAX_LOG:
        os.replace(path, f"{path}.old")
    try:
        with open(path, "ab") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "crannog.daemon", home, str(lock)],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                start_new_session=True,
            )
    finally:
        os.close(lock)


def _last_words(home: str) -> str:
    with open(daemon_log(home), errors="replace") as log:
        return (log.read().strip().splitlines() or ["it said nothing."])[-1]
