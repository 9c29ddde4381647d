"""Skills and MCP servers: the workspace's, and their use in one sandbox."""

from __future__ import annotations

import builtins
import json
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from crannog.model import codec
from crannog.model.errors import InvalidRequestError, NotFoundError
from crannog.model.results import ExecResult
from crannog.model.tools import (
    MCP_SECONDS,
    McpChange,
    McpResult,
    McpServer,
    McpServerInfo,
    McpTool,
    SandboxSkill,
    SkillInfo,
)
from crannog.model.units import Duration, parse_duration
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.aio.files import AsyncFiles
from crannog.sdk.arguments import strings
from crannog.sdk.client import Client
from crannog.sdk.command import Command, LocalPath
from crannog.sdk.paths import named_path, sandbox_path, with_query


async def upload_skill(api: AsyncApi, path: LocalPath) -> tuple[str, str]:
    """Stores the files of a folder or archive, for a package. Gives the skill's name and checksum."""
    reply = await _send_skill(api, "/v1/skill-bundles", path)
    return reply["name"], reply["checksum"]


async def _send_skill(api: AsyncApi, url: str, path: LocalPath) -> Any:
    import gzip

    from crannog.sdk.skill_source import pack_skill

    archive = await runtime.in_thread(pack_skill, path)
    if api.client.server:
        archive = await runtime.in_thread(gzip.compress, archive, 1)
    try:
        return await api.call("POST", url, archive, repeatable=True)
    except InvalidRequestError as error:
        raise type(error)(f"{path}: {error.message}", error.hint) from None


class AsyncSkill:
    """A folder with a SKILL.md, which sandboxes get a copy of."""

    @staticmethod
    async def add(path: LocalPath, *, client: Client | None = None) -> SkillInfo:
        """From a folder, or a zip, tar or tar.gz file. It replaces a skill with the same name."""
        return codec.convert(await _send_skill(api_of(client), "/v1/skills", path), SkillInfo)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[SkillInfo]:
        return codec.convert(await api_of(client).call("GET", "/v1/skills"), builtins.list[SkillInfo])

    @staticmethod
    async def delete(name: str, *, client: Client | None = None) -> None:
        await api_of(client).call("DELETE", named_path("skill", name))


class AsyncMcp:
    """An MCP server, for `Sandbox.create(mcp=...)`."""

    @staticmethod
    async def add(
        name: str,
        *,
        command: str | Sequence[str] = (),
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        secrets: str | Iterable[str] = (),
        description: str | None = None,
        client: Client | None = None,
    ) -> McpServerInfo:
        """It has a `command` or a `url`, and replaces one with the same name. A str is a shell line."""
        words = ("/bin/sh", "-c", command) if isinstance(command, str) and command else tuple(command)
        server = McpServer(description, words, dict(env or {}), url, dict(headers or {}), strings(secrets))
        body = codec.encode(McpChange(server))
        reply = await api_of(client).call("PUT", named_path("mcp-server", name), body, repeatable=True)
        return codec.convert(reply, McpServerInfo)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[McpServerInfo]:
        return codec.convert(
            await api_of(client).call("GET", "/v1/mcp-servers"), builtins.list[McpServerInfo]
        )

    @staticmethod
    async def delete(name: str, *, client: Client | None = None) -> None:
        await api_of(client).call("DELETE", named_path("mcp-server", name))


class AsyncSandboxSkills:
    """Each call first brings the sandbox's skills up to date."""

    def __init__(self, api: AsyncApi, sandbox_id: str) -> None:
        self._api = api
        self._sandbox_id = sandbox_id

    async def list(self) -> builtins.list[SandboxSkill]:
        reply = await self._api.call("GET", f"{sandbox_path(self._sandbox_id)}/skills")
        return codec.convert(reply, builtins.list[SandboxSkill])

    async def get(self, name: str) -> SandboxSkill:
        for skill in await self.list():
            if skill.name == name:
                return skill
        raise NotFoundError(
            f"The sandbox has no skill {name!r}.", "`crannog skill ls --sandbox` lists its own."
        )

    async def read(self, name: str, path: str = "SKILL.md") -> str:
        """Its instructions, or another of its text files."""
        folder = (await self.get(name)).path
        return await AsyncFiles(self._api, self._sandbox_id).read_text(posixpath.join(folder, path))

    async def run(
        self,
        name: str,
        command: Command,
        *,
        cwd: LocalPath | None = None,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> ExecResult:
        """As `exec`, in the skill's folder unless `cwd` is given. $SKILL_DIR names that folder."""
        from crannog.sdk.aio.sandbox import AsyncSandbox

        folder = (await self.get(name)).path
        sandbox = await AsyncSandbox.get(self._sandbox_id, client=self._api.client)
        return await sandbox.exec(
            command, cwd=cwd or folder, env={"SKILL_DIR": folder, **(env or {})}, **options
        )


class AsyncSandboxMcp:
    """The sandbox's MCP servers, reached from inside it. `timeout` includes a server's start."""

    def __init__(self, api: AsyncApi, sandbox_id: str) -> None:
        self._api = api
        self._path = f"{sandbox_path(sandbox_id)}/mcp"

    async def tools(self, server: str | None = None, *, timeout: Duration = MCP_SECONDS) -> list[McpTool]:
        url = with_query(f"{self._path}/tools", server=server, timeout=parse_duration(timeout))
        return codec.convert(await self._api.call("GET", url), list[McpTool])

    async def call(
        self,
        server: str,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: Duration = MCP_SECONDS,
    ) -> McpResult:
        """A tool's own failure is a result, with `is_error`. A call is never sent twice."""
        call = {"server": server, "tool": tool, "arguments": dict(arguments or {})}
        try:
            body = json.dumps(call | {"timeout": parse_duration(timeout)}, allow_nan=False).encode()
        except InvalidRequestError:
            raise
        except (TypeError, ValueError) as error:
            raise InvalidRequestError(f"The arguments cannot be written as JSON: {error}.") from None
        return codec.convert(await self._api.call("POST", f"{self._path}/calls", body), McpResult)
