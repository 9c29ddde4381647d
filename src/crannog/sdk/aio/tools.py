"""Skills and MCP servers: the workspace's, and their use in one sandbox."""

from __future__ import annotations

from typing import Any

from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.command import LocalPath


async def upload_skill(api: AsyncApi, path: LocalPath) -> tuple[str, str]:
    """Stores the files of a folder or archive, for a package. Gives the skill's name and checksum."""
    reply = await _send_skill(api, "/v1/skill-bundles", path)
    return reply["name"], reply["checksum"]


async def _send_skill(api: AsyncApi, url: str, path: LocalPath) -> Any:
    from crannog.sdk.skill_source import pack_skill

    return await api.call("POST", url, await runtime.in_thread(pack_skill, path), repeatable=True)


class AsyncSkill:
    pass


class AsyncMcp:
    pass


class AsyncSandboxSkills:
    def __init__(self, api: AsyncApi, sandbox_id: str) -> None:
        pass


class AsyncSandboxMcp:
    def __init__(self, api: AsyncApi, sandbox_id: str) -> None:
        pass
