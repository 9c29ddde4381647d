"""Copies of host directories from before an agent worked in them."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from crannog.model.sandbox import Mount, PathText
from crannog.model.snapshots import Change

Occasion = Literal["start", "restore"]
Paths = Annotated[tuple[PathText, ...], msgspec.Meta(max_length=10_000)]


class RestorePointInfo(msgspec.Struct, frozen=True):
    """It was saved `before` an agent's start or a restore. `sandboxes` maps ids to names.

    `size` is the bytes of its files, shared or not. It lacks the `unreadable` files and directories.
    """

    id: str
    directory: str
    target: str
    before: Occasion
    sandboxes: dict[str, str]
    files: int
    size: int
    unreadable: int
    created_at: datetime


class Selection(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`paths` are relative to the directory, or absolute on the host. With none, it is all of it."""

    paths: Paths = ()


class RestoreRequest(Selection, frozen=True, forbid_unknown_fields=True):
    save_first: bool = True


class Restored(msgspec.Struct, frozen=True):
    """`undo` is the point of the state before. What is `guarded` was left as it was; `failed` has causes.

    `guarded` is only Git's config and hooks. Each list is cut at 4 MB, and `undone` lacks `unlisted` entries.
    """

    undone: list[Change]
    guarded: list[str]
    failed: dict[str, str]
    undo: str | None = None
    unlisted: int = 0


class Directories(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Of the host, by their real paths. The sandbox `but` is left out."""

    paths: Annotated[tuple[PathText, ...], msgspec.Meta(min_length=1, max_length=16)]
    but: str | None = None


def can_write_in(mount: Mount, directories: Iterable[str]) -> bool:
    """It is writable, and holds one of them or lies in one."""
    return not mount.read_only and any(
        os.path.commonpath((mount.source, directory)) in (mount.source, directory)
        for directory in directories
    )
