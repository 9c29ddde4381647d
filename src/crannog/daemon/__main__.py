"""Runs the daemon for one home: `python -m crannog.daemon HOME [LOCK]`.

LOCK is the descriptor of the home's lock, from a client that took it to start this daemon.
"""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crannog.daemon.lock import take_lock
from crannog.gateway.sources import learn_sources
from crannog.model.errors import CrannogError
from crannog.model.server_process import loading, prepare_to_serve
from crannog.model.settings import read_settings


def main(home: str, inherited_lock: str | None = None) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    os.umask(0o022)
    prepare_to_serve()
    try:
        lock = int(inherited_lock) if inherited_lock else take_lock(home)
        os.set_inheritable(lock, False)
        settings = read_settings(Path(home))
        with ThreadPoolExecutor(1) as threads, loading():
            sources = threads.submit(learn_sources)
            from crannog.daemon.server import Daemon, serve  # Imported while pip and npm are being asked.

        serve(Daemon, settings, sources.result(), lock)
    except CrannogError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
