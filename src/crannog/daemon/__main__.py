"""Runs the daemon for one home: `python -m crannog.daemon HOME [LOCK]`.

LOCK is the descriptor of the home's lock, from a client that took it to start this daemon.
"""

import fcntl
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crannog.gateway.sources import learn_sources
from crannog.model.errors import ConflictError, CrannogError
from crannog.model.home import daemon_lock
from crannog.model.server_process import prepare_to_serve
from crannog.model.settings import read_settings


def _take_lock(home: str) -> int:
    os.makedirs(home, mode=0o700, exist_ok=True)
    lock = os.open(daemon_lock(home), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ConflictError(f"A daemon is running for {home} already.") from None
    return lock


def main(home: str, inherited_lock: str | None = None) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    os.umask(0o022)
    prepare_to_serve()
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
