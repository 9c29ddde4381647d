"""Saved files of a sandbox, and changes to them."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from crannog.model.sandbox import Word

MAX_FORKS = 1000


class SnapshotRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Word | None = None


class ForkRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_FORKS)] = 1


class SnapshotInfo(msgspec.Struct, frozen=True):
    """`size` is the bytes of its own layer, without those that it shares. `stored`: it is in a bucket too."""

    id: str
    name: str
    sandbox: str | None
    image: str
    size: int
    created_at: datetime
    stored: bool = False


class Change(msgspec.Struct, frozen=True):
    kind: Literal["added", "modified", "deleted"]
    path: str
