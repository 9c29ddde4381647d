"""Agents, and the packages that make managed ones of them."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.sandbox import PathText, SecretNames, Word
from crannog.model.tools import McpServer, Toolkit

SHELL_AGENT = "shell"
MAX_INSTRUCTIONS = 100_000

Script = Annotated[str, Meta(max_length=32_768)]
Argv = Annotated[tuple[str, ...], Meta(max_length=100)]
Instructions = Annotated[str, Meta(max_length=MAX_INSTRUCTIONS)]


class AgentSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to install and start an agent. docs/agents.md has each field."""

    description: Word | None = None
    node: Annotated[int, Meta(ge=18, le=99)] | None = None
    npm: Annotated[tuple[Word, ...], Meta(max_length=16)] = ()
    install: Script = ""
    terminal: Argv = ()
    acp: Argv = ()
    acp_auth: Word | None = None
    acp_mode: Word | None = None
    prepare: Script = ""
    env: dict[str, str] = {}
    keys: SecretNames = ()
    secrets: SecretNames = ()
    skills_directory: PathText | None = None
    instructions_file: PathText | None = None


class Outfit(msgspec.Struct, frozen=True):
    """The agent of a sandbox or session, as it was when that was made. `name` may be a managed agent's."""

    name: str
    program: str
    spec: AgentSpec
    revision: int | None = None
    model: str | None = None
    instructions: str = ""
    toolkit: Toolkit | None = None


class Package(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`skills` maps names to checksums, and `mcp` names to servers. None takes the workspace's own."""

    agent: Word
    description: Word | None = None
    instructions: Instructions = ""
    model: Word | None = None
    profile: Word | None = None
    provider: Word | None = None
    skills: Annotated[dict[Word, Word | None], Meta(max_length=100)] = {}
    mcp: Annotated[dict[Word, McpServer | None], Meta(max_length=100)] = {}


class Activation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """None is the newest revision."""

    revision: Annotated[int, Meta(ge=1, le=1 << 31)] | None = None


class RevisionInfo(msgspec.Struct, frozen=True):
    name: str
    revision: int
    active: bool
    package: Package
    owner: str
    created_at: datetime


class AgentInfo(msgspec.Struct, frozen=True):
    """A managed agent has `revisions`, and is `active` at one of them unless it is retired."""

    name: str
    kind: Literal["built-in", "added", "managed"]
    description: str | None
    spec: AgentSpec | None = None
    active: int | None = None
    revisions: int = 0


class LaunchRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    arguments: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()


class AgentLaunch(msgspec.Struct, frozen=True):
    """What to run in a terminal of the sandbox."""

    command: list[str]
    env: dict[str, str]
