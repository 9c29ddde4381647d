"""Skills and MCP servers."""

from datetime import datetime
from typing import Annotated, Any

import msgspec

from crannog.model.sandbox import SecretNames, Word

MCP_SECONDS = 300
McpSeconds = Annotated[float, msgspec.Meta(gt=0, le=4 * 3600)]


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


class SandboxSkill(SkillBundle, frozen=True):
    """It is `shadowed` if the folder at `path` is one that was made in the sandbox, and so left alone."""

    path: str
    shadowed: bool = False


class McpChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Nested, since the audit log would quote a `command` before a key in it was refused."""

    definition: McpServer


class McpServerInfo(msgspec.Struct, frozen=True):
    name: str
    definition: McpServer
    owner: str
    updated_at: datetime


class McpTool(msgspec.Struct, frozen=True):
    """All but `server` is that server's own word."""

    server: str
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    annotations: dict[str, Any] = {}


class McpCall(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    server: Word
    tool: Word
    arguments: dict[str, Any] = {}
    timeout: McpSeconds = MCP_SECONDS


class McpResult(msgspec.Struct, frozen=True):
    """`content` holds MCP's blocks, such as text and images. A tool's own failure sets `is_error`."""

    content: list[dict[str, Any]]
    structured: Any = None
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join(str(block.get("text", "")) for block in self.content if block.get("type") == "text")
