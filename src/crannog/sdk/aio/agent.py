"""Agents: declaring one, and deploying a managed one."""

from __future__ import annotations

import builtins

from crannog.model import codec
from crannog.model.agents import Activation, AgentInfo, AgentSpec, RevisionInfo
from crannog.model.errors import InvalidRequestError
from crannog.sdk.aio.api import api_of
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath
from crannog.sdk.paths import named_path


class AsyncAgent:
    """`Session.start`, `Session.task` and `Sandbox.create(agent=...)` take any of their names."""

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[AgentInfo]:
        return codec.convert(await api_of(client).call("GET", "/v1/agents"), builtins.list[AgentInfo])

    @staticmethod
    async def get(name: str, *, client: Client | None = None) -> AgentInfo:
        return codec.convert(await api_of(client).call("GET", named_path("agent", name)), AgentInfo)

    @staticmethod
    async def add(name: str, spec: AgentSpec, *, client: Client | None = None) -> AgentInfo:
        """It replaces an added or built-in one of that name."""
        path = named_path("agent", name)
        return codec.convert(
            await api_of(client).call("PUT", path, codec.encode(spec), repeatable=True), AgentInfo
        )

    @staticmethod
    async def delete(name: str, *, client: Client | None = None) -> None:
        await api_of(client).call("DELETE", named_path("agent", name))

    @staticmethod
    async def deploy(
        folder: LocalPath, *, name: str | None = None, client: Client | None = None
    ) -> RevisionInfo:
        """Makes the next revision from a folder with an agent.yaml. It is not activated."""
        from crannog.sdk.agent_files import read_package
        from crannog.sdk.aio.tools import upload_skill

        api, local = api_of(client), read_package(folder)
        for path in local.skill_paths:
            skill, checksum = await upload_skill(api, path)
            if skill in local.package.skills:
                raise InvalidRequestError(f"The package has two skills named {skill}.")
            local.package.skills[skill] = checksum
        url = f"{named_path('agent', name or local.name)}/revisions"
        return codec.convert(await api.call("POST", url, codec.encode(local.package)), RevisionInfo)

    @staticmethod
    async def revisions(name: str, *, client: Client | None = None) -> builtins.list[RevisionInfo]:
        reply = await api_of(client).call("GET", f"{named_path('agent', name)}/revisions")
        return codec.convert(reply, builtins.list[RevisionInfo])

    @staticmethod
    async def activate(
        name: str, revision: int | None = None, *, client: Client | None = None
    ) -> RevisionInfo:
        """By default the newest. An earlier one is a rollback."""
        path, body = f"{named_path('agent', name)}/activate", codec.encode(Activation(revision))
        return codec.convert(await api_of(client).call("POST", path, body, repeatable=True), RevisionInfo)

    @staticmethod
    async def retire(name: str, *, client: Client | None = None) -> None:
        """Nothing new starts with it. Its sessions go on, and `activate` brings it back."""
        await api_of(client).call("POST", f"{named_path('agent', name)}/retire", repeatable=True)
