"""Skills and MCP servers: the workspace's, and their use in one sandbox."""

from __future__ import annotations

from crannog.sdk.aio.api import AsyncApi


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
