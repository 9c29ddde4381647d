"""Files as the guest describes them, and as E2B's clients are told."""

import stat
from typing import Annotated, Any, Literal

import msgspec

from crannog.model.files import FileInfo

_TYPES = {"file": "FILE_TYPE_FILE", "directory": "FILE_TYPE_DIRECTORY"}
_LETTERS = {"directory": "d", "symlink": "L", "file": "-", "other": "?"}


class Entry(FileInfo, frozen=True, kw_only=True):
    """`resolved` is what a symbolic link leads to, if anything."""

    owner: str
    group: str
    resolved: FileInfo | None = None
    metadata: dict[str, str] = msgspec.field(default_factory=dict)


class Change(msgspec.Struct):
    type: Literal["create", "write", "remove", "rename", "chmod"]
    name: str
    entry: Entry | None = None


class Span(msgspec.Struct):
    """Opens a file's content. `size` is None where only reading can tell it."""

    size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    start: int = 0
    stop: int = 0


def entry_info(entry: Entry) -> dict[str, Any]:
    followed = entry.resolved or entry
    info = {
        "name": text(entry.name),
        "type": _TYPES.get(followed.type, "FILE_TYPE_SYMLINK" if entry.target else "FILE_TYPE_UNSPECIFIED"),
        "path": text(entry.path),
        "size": str(entry.size),
        "mode": followed.mode & 0o777,
        "permissions": _LETTERS[entry.type] + stat.filemode(entry.mode & 0o777)[1:],
        "owner": text(entry.owner),
        "group": text(entry.group),
        "modifiedTime": entry.modified_at,
        "metadata": _metadata(entry),
    }
    if entry.target is not None:
        info["isSymlink"] = True
        info["symlinkTarget"] = text(entry.resolved.path if entry.resolved else entry.target)
    return info


def written_info(entry: Entry) -> dict[str, Any]:
    info = {"path": text(entry.path), "name": text(entry.name), "type": "file"}
    return info | ({"metadata": _metadata(entry)} if entry.metadata else {})


def event_info(change: Change) -> dict[str, Any]:
    info = {"name": text(change.name), "type": f"EVENT_TYPE_{change.type.upper()}"}
    return info | ({"entry": entry_info(change.entry)} if change.entry else {})


def text(name: str) -> str:
    """Protocol buffers hold only valid UTF-8, and a client would refuse the whole reply."""
    return name if name.isascii() else name.encode(errors="replace").decode()


def _metadata(entry: Entry) -> dict[str, str]:
    return {text(key): text(value) for key, value in entry.metadata.items()}
