"""What makes a state directory and a store belong together."""

from pathlib import Path

from crannog.store.records import Record

NODE_FILE = "node"  # This machine's id among those that share a database.
DATABASE_FILE = "store.postgres"  # The id of the server whose database has this directory's records.


class ServerRecord(Record, kw_only=True):
    """A store has one. A restored store gets another, so that it deletes nothing of the original's."""

    table = "servers"

    storage: str | None = None
    authority: str | None = None  # The gateway's, sealed. In PostgreSQL only.


def read_mark(path: Path) -> str | None:
    return path.read_text().strip() if path.exists() else None
