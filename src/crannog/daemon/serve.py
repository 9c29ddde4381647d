"""Runs a team's server: `python -m crannog.daemon.serve STATE OPTIONS`, with the options as JSON."""

import json
import logging
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from crannog.daemon.lock import take_lock
from crannog.daemon.server import serve
from crannog.daemon.team_server import TeamServer, check_serving
from crannog.gateway.sources import learn_sources
from crannog.model import codec
from crannog.model.errors import CrannogError, from_os_error
from crannog.model.server_process import prepare_to_serve
from crannog.model.serving import Serving
from crannog.model.settings import chosen_values, read_settings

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


def main(state: str, options: str) -> None:
    serving = codec.decode(options, Serving)
    (handler := logging.StreamHandler()).setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("crannog").setLevel(serving.log_level.upper())
    os.umask(0o022)
    prepare_to_serve()
    try:
        check_serving(serving)
        lock = take_lock(state)
        os.chdir(state)
        settings = msgspec.structs.replace(read_settings(Path(state)), serving=serving)
        if "default_ttl" not in chosen_values(Path(state)):
            settings = msgspec.structs.replace(settings, default_ttl=_DEFAULT_TTL_SECONDS)
        serve(TeamServer, settings, learn_sources(with_mirrors=serving.trust_mirrors), lock)
    except (CrannogError, OSError) as error:
        sys.exit(f"crannog: {error if isinstance(error, CrannogError) else from_os_error(error)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
