"""Runs a team's server: `python -m crannog.daemon.serve STATE OPTIONS`, with the options as JSON."""

import asyncio
import json
import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from crannog.daemon.lock import take_lock
from crannog.gateway.sources import learn_sources
from crannog.model import codec
from crannog.model.errors import ConflictError, CrannogError, UnsupportedError, from_os_error
from crannog.model.server_process import loading, prepare_to_serve
from crannog.model.serving import DATABASE_VARIABLE, Serving
from crannog.model.settings import Settings, chosen_values, read_settings

if TYPE_CHECKING:
    from crannog.store.database import Store

_DEFAULT_TTL_SECONDS = 3600


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "at": at,
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        error = {"error": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | getattr(record, "fields", {}) | error)


def _open_database(url: str, settings: Settings) -> "Store":
    try:
        from crannog.daemon.leadership import lead
    except ImportError:
        raise UnsupportedError("--database needs psycopg.", "pip install 'crannog[postgres]'") from None
    for number in (signal.SIGTERM, signal.SIGINT):  # A standby has nothing to put in order.
        signal.signal(number, lambda *_: os._exit(0))
    return lead(url, settings)


def main(state: str, options: str) -> None:
    database = os.environ.pop(DATABASE_VARIABLE, None)  # No helper inherits its password.
    serving = codec.decode(options, Serving)
    (handler := logging.StreamHandler()).setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("crannog").setLevel(serving.log_level.upper())
    os.umask(0o022)
    prepare_to_serve()
    with ThreadPoolExecutor(1) as threads, loading():  # Imported while pip and npm are being asked.
        learning = threads.submit(learn_sources, with_mirrors=serving.trust_mirrors)
        from crannog.control.identity import bucket_at
        from crannog.daemon.server import serve
        from crannog.daemon.team_server import TeamServer, check_address, check_serving
        from crannog.store.server_record import DATABASE_FILE
    try:
        check_serving(serving)
        lock = take_lock(state)
        os.chdir(state)
        settings = msgspec.structs.replace(read_settings(Path(state)), serving=serving)
        if "default_ttl" not in chosen_values(Path(state)):
            settings = msgspec.structs.replace(settings, default_ttl=_DEFAULT_TTL_SECONDS)
        if not database and os.path.exists(DATABASE_FILE):
            raise ConflictError(
                f"The records of {state} are in PostgreSQL.", f"Give --database, or set {DATABASE_VARIABLE}."
            )
        if bucket := bucket_at(serving.storage):
            asyncio.run(bucket.check())
        sources = learning.result()
        if database:
            check_address(serving)
        serve(TeamServer, settings, sources, lock, _open_database(database, settings) if database else None)
    except (CrannogError, OSError) as error:
        sys.exit(f"crannog: {error if isinstance(error, CrannogError) else from_os_error(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
