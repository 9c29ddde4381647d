"""Files inside a sandbox."""

from datetime import datetime
from typing import Literal

import msgspec


class FileInfo(msgspec.Struct, frozen=True):
    """`target` is where a symbolic link points."""

    path: str
    name: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: datetime
    target: str | None = None


class GrepMatch(msgspec.Struct, frozen=True):
    path: str
    line: int
    text: str


class FileEvent(msgspec.Struct, frozen=True):
    """`ready` opens a watch on the wire. `overflow` says that some changes came too fast to be seen."""

    type: Literal["ready", "created", "modified", "removed", "overflow"]
    path: str


class TransferStart(msgspec.Struct, frozen=True):
    """Opens a stream of file content. `size` is an estimate, for showing progress."""

    size: int
