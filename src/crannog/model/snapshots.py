"""Saved files of a sandbox, and changes to them."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from crannog.model.sandbox import Word

MAX_FORKS = 1000


class SnapshotRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """With `memory` it holds the sandbox's processes too."""

    name: Word | None = None
    memory: bool = False


class ForkRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """With `memory` they have its processes or the call fails. By default, they do if that is possible."""

    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_FORKS)] = 1
    memory: bool | None = None


class SnapshotInfo(msgspec.Struct, frozen=True):
    """`size` is the bytes of its own layer, without those that it shares. `stored`: it is in a bucket too.

    `memory` is the bytes of the processes that it holds, if it does.
    """

    id: str
    name: str
    sandbox: str | None
    image: str
    size: int
    created_at: datetime
    stored: bool = False
    memory: int | None = None


class Change(msgspec.Struct, frozen=True):
    kind: Literal["added", "modified", "deleted"]
    path: str
