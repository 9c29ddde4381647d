"""What is stored of uploads, and of builds of templates."""

from typing import Literal

import msgspec

from crannog.model.sizes import Size
from crannog.store.records import Record

BuildStatus = Literal["waiting", "building", "ready", "error"]
Level = Literal["debug", "info", "warn", "error"]


class UploadRecord(Record, kw_only=True):
    """Its `name` is the archive's digest, and `aliases` are what clients that chose a name call it."""

    table = "uploads"

    key: str
    size: int
    wanted_at: float
    is_whole: bool = False
    aliases: tuple[str, ...] = ()


class LogLine(msgspec.Struct, frozen=True, array_like=True):
    at: float
    level: Level
    step: str
    text: str


class BuildRecord(Record, kw_only=True):
    """Its `name` is its id. It was asked for with `tags`, and now has those in `tagged`."""

    table = "template_builds"

    template: str
    tags: tuple[str, ...]
    size: Size
    status: BuildStatus = "waiting"
    tagged: dict[str, float] = msgspec.field(default_factory=dict)
    inherited_env: dict[str, str] = msgspec.field(default_factory=dict)  # From the template beneath it.
    finished_at: float | None = None
    failure: str | None = None
    failed_step: str | None = None
    last_lines: tuple[LogLine, ...] = ()
