"""Skills and MCP servers."""

from datetime import datetime

import msgspec

from crannog.model.sandbox import SecretNames, Word


class McpServer(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """It has a `command`, which runs in the sandbox, or a `url`. A sandbox with it gets its `secrets`."""

    description: Word | None = None
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    secrets: SecretNames = ()


class Toolkit(msgspec.Struct, frozen=True):
    """Tools that no later change reaches: skills by their checksums, and servers as they were defined."""

    skills: dict[str, str] = {}
    mcp: dict[str, McpServer] = {}


class SkillBundle(msgspec.Struct, frozen=True):
    """`size` is that of all its files, in bytes."""

    name: str
    description: str
    checksum: str
    files: int
    size: int


class SkillInfo(SkillBundle, frozen=True):
    owner: str
    updated_at: datetime
