"""Reads the files that declare agents: a package's agent.yaml, and an agent's own declaration."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from crannog.model.agents import AgentSpec, Package
from crannog.model.errors import InvalidRequestError
from crannog.model.sandbox import Word
from crannog.model.tools import McpServer
from crannog.sdk.command import LocalPath
from crannog.sdk.text_file import read_text
from crannog.sdk.yaml_file import Node, read_yaml
from crannog.sdk.yaml_types import decode, spelled_out

_MANIFESTS = ("agent.yaml", "agent.yml")
_A_FILE = re.compile(r"\S+\.(md|txt)|\./.*", re.IGNORECASE)


class _Manifest(msgspec.Struct):
    agent: Word
    name: Word | None = None
    description: Word | None = None
    instructions: str = ""
    model: Word | None = None
    profile: Word | None = None
    provider: Word | None = None
    skills: tuple[Word, ...] = ()
    mcp: tuple[Word, ...] | dict[Word, McpServer] = ()


class LocalPackage(NamedTuple):
    """`package` lacks the skills in `skill_paths`, which have still to be stored."""

    name: str
    package: Package
    skill_paths: list[Path]


def read_declaration(path: LocalPath) -> AgentSpec:
    return decode(spelled_out(read_yaml(path), dict.fromkeys(("npm", "keys", "secrets"))), AgentSpec)


def read_package(path: LocalPath) -> LocalPackage:
    """`path` is the folder, or the file in it."""
    given = Path(path).expanduser()
    files = [given] if given.is_file() else [given / name for name in _MANIFESTS if (given / name).is_file()]
    if not files:
        raise InvalidRequestError(f"{given} is not a package: it has no agent.yaml.")
    folder, node = files[0].parent.resolve(), spelled_out(read_yaml(files[0]), {"skills": None, "mcp": None})
    manifest = decode(node, _Manifest)
    instructions = manifest.instructions
    if _A_FILE.fullmatch(instructions.strip()):
        instructions = read_text(_inside(folder, instructions.strip(), node.at("instructions")))
    own = {
        each: _inside(folder, each, node.at("skills", index))
        for index, each in enumerate(manifest.skills)
        if re.search(r"[./\\]", each) or (folder / each / "SKILL.md").exists()
    }
    servers = manifest.mcp if isinstance(manifest.mcp, dict) else dict.fromkeys(manifest.mcp, McpServer())
    package = Package(
        manifest.agent,
        manifest.description,
        instructions.strip(),
        manifest.model,
        manifest.profile,
        manifest.provider,
        skills={each: None for each in manifest.skills if each not in own},
        mcp={name: None if each == McpServer() else each for name, each in servers.items()},
    )
    return LocalPackage(manifest.name or folder.name, package, list(dict.fromkeys(own.values())))


def _inside(folder: Path, relative: str, node: Node) -> Path:
    """A package from a stranger must not ship the deployer's other files."""
    path = (folder / relative.replace("\\", "/")).resolve()
    if not path.is_relative_to(folder):
        raise node.error(f"{relative} lies outside the package")
    if not path.exists():
        raise node.error(f"the package has no {relative}")
    return path
