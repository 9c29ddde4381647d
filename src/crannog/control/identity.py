"""What every start of a server must have in common with the one before."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from crannog.control.names import NODE, new_id, stamp
from crannog.control.principal import workspace_itself
from crannog.model.errors import ConflictError, UnsupportedError
from crannog.model.serving import NO_STORAGE
from crannog.model.settings import Settings
from crannog.store.blobs import BLOBS, Blobs, DirectoryBlobs
from crannog.store.database import Store
from crannog.store.server_record import NODE_FILE, ServerRecord, read_mark

if TYPE_CHECKING:
    from crannog.store.s3 import S3Blobs

DEFAULT_KEY_FILE = "secrets.key"


def node_of(home: Path) -> str:
    return read_mark(home / NODE_FILE) or NODE


def key_file_of(settings: Settings) -> Path:
    return settings.home / Path(settings.key_file or DEFAULT_KEY_FILE).expanduser()


def server_of(store: Store) -> ServerRecord:
    if found := store.load(ServerRecord):
        return found[0]
    store.add(record := ServerRecord(**stamp(workspace_itself(""), "", time.time(), new_id("server"))))
    return record


def check_storage(server: ServerRecord, settings: Settings) -> None:
    if server.storage and not (settings.serving and settings.serving.storage):
        raise ConflictError(
            f"This server keeps files in {server.storage}, and --storage is not given.",
            f"Give it, or --storage {NO_STORAGE} to go on without what is there.",
        )


def bucket_at(url: str | None) -> "S3Blobs | None":
    if url in (None, NO_STORAGE):
        return None
    try:
        from crannog.store.s3 import S3Blobs
    except ImportError:
        raise UnsupportedError("--storage needs obstore.", "pip install 'crannog[s3]'") from None
    return S3Blobs(url or "")


def open_storage(store: Store, settings: Settings) -> tuple[Blobs, str | None]:
    """With the id of the server, if they are in a bucket."""
    bucket = None
    if serving := settings.serving:
        check_storage(server := server_of(store), settings)
        bucket = bucket_at(serving.storage)
        server.storage = serving.storage if bucket else None
        store.save(server)
    return (bucket, server.id) if bucket else (DirectoryBlobs(settings.home / BLOBS), None)
