"""The network rules of a workspace, a profile or a sandbox."""

from __future__ import annotations

from crannog.model import codec
from crannog.model.network import NetworkEvent, PolicyChange, PolicyInfo, Preset, Verdict
from crannog.sdk.aio.api import api_of
from crannog.sdk.client import Client
from crannog.sdk.paths import with_query


class AsyncPolicy:
    """The workspace's, unless a sandbox or a profile is named. A change holds once its call returns."""

    def __init__(
        self, *, sandbox: str | None = None, profile: str | None = None, client: Client | None = None
    ) -> None:
        self._api = api_of(client)
        self._scope = {"sandbox": sandbox, "profile": profile}

    async def set_preset(self, preset: Preset) -> None:
        await self._change(PolicyChange(preset))

    async def allow(self, *rules: str) -> None:
        await self._change(PolicyChange(allow=rules))

    async def deny(self, *rules: str) -> None:
        await self._change(PolicyChange(deny=rules))

    async def remove(self, *rules: str) -> None:
        await self._change(PolicyChange(remove=rules), repeatable=False)

    async def info(self) -> PolicyInfo:
        """Every rule in force, with its origin."""
        return codec.convert(await self._api.call("GET", with_query("/v1/policy", **self._scope)), PolicyInfo)

    async def check(self, target: str, method: str | None = None) -> Verdict:
        """`target` is a host, `host:port` or a URL. Nothing is connected to."""
        url = with_query("/v1/policy/check", target=target, method=method, **self._scope)
        return codec.convert(await self._api.call("GET", url), Verdict)

    async def log(self) -> list[NetworkEvent]:
        """What the sandbox, or else every sandbox, reached and was refused. The most recent comes last."""
        url = with_query("/v1/policy/log", sandbox=self._scope["sandbox"])
        return codec.convert(await self._api.call("GET", url), list[NetworkEvent])

    async def _change(self, change: PolicyChange, *, repeatable: bool = True) -> None:
        url = with_query("/v1/policy", **self._scope)
        await self._api.call("PATCH", url, codec.encode(change), repeatable=repeatable)
