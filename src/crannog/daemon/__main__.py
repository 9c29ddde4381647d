"""Runs the daemon for one home: `python -m crannog.daemon HOME [LOCK]`.

LOCK is the descriptor of the home's lock, from a client that took it to start this daemon.
"""

import contextlib
import ctypes
import fcntl
import logging
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crannog.gateway.sources import learn_sources
from crannog.model.errors import ConflictError, CrannogError
from crannog.model.home import daemon_lock
from crannog.model.settings import read_settings

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _take_lock(home: str) -> int:
    os.makedirs(home, mode=0o700, exist_ok=True)
    lock = os.open(daemon_lock(home), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConflictError(f"A daemon is running for {home} already.") from None
    return lock


def _keep_freed_memory() -> None:
    """Or glibc gives each relayed chunk back to the kernel, and the next one faults it in again."""
    with contextlib.suppress(AttributeError):  # Other C libraries have no such call.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def main(home: str, inherited_lock: str | None = None) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    os.umask(0o022)
    _keep_freed_memory()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        lock = int(inherited_lock) if inherited_lock else _take_lock(home)
        os.set_inheritable(lock, False)
        settings = read_settings(Path(home))
        with ThreadPoolExecutor(1) as threads:
            sources = threads.submit(learn_sources)
            from crannog.daemon.server import serve  # Imported while pip and npm are being asked.

        serve(settings, sources.result(), lock)
    except CrannogError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
