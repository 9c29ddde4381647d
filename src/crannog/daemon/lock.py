"""One daemon to a home."""

import fcntl
import os

from crannog.model.errors import ConflictError
from crannog.model.home import daemon_lock


def take_lock(home: str) -> int:
    os.makedirs(home, mode=0o700, exist_ok=True)
    lock = os.open(daemon_lock(home), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConflictError(f"A daemon is running for {home} already.") from None
    return lock
