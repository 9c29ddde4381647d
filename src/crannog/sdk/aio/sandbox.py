"""The handle of a sandbox."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterable, Mapping
from typing import Self

from crannog.model import codec, errors
from crannog.model.network import NetworkEvent, Preset
from crannog.model.ports import Port
from crannog.model.sandbox import Hibernation, OnTimeout, SandboxInfo, Term
from crannog.model.sizes import Size
from crannog.model.snapshots import Change, ForkRequest, SnapshotRequest
from crannog.model.units import Duration, parse_duration
from crannog.model.usage import SandboxUsage, UsageReport
from crannog.sdk import arguments
from crannog.sdk.aio import interpreter, ports
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.aio.commands import AsyncCommands
from crannog.sdk.aio.files import AsyncFiles
from crannog.sdk.aio.image import prepare_image
from crannog.sdk.aio.policy import AsyncPolicy
from crannog.sdk.aio.snapshot import AsyncSnapshot
from crannog.sdk.aio.tools import AsyncSandboxMcp, AsyncSandboxSkills
from crannog.sdk.arguments import Mounts
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath
from crannog.sdk.holding import let_go, this_process
from crannog.sdk.paths import sandbox_path, with_query
from crannog.sdk.specs import only_once, sandbox_spec


class AsyncSandbox(AsyncCommands):
    """An isolated Linux machine. Any use wakes it.

    Leaving its `with` block deletes it, even by dying, unless you hibernated it.
    """

    def __init__(self, api: AsyncApi, described: SandboxInfo) -> None:
        super().__init__(api, described.id)
        self.name = described.name
        self.last_seen = described
        self.files = AsyncFiles(api, described.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """As it was last seen, since showing it must not make a call."""
        from crannog.model import notebook

        return {"text/plain": repr(self), **notebook.of_sandbox(self.last_seen)}

    @property
    def contexts(self) -> interpreter.AsyncContexts:
        return interpreter.AsyncContexts(self._api, self.id)

    @property
    def policy(self) -> AsyncPolicy:
        return AsyncPolicy(sandbox=self.id, client=self._api.client)

    @property
    def skills(self) -> AsyncSandboxSkills:
        return AsyncSandboxSkills(self._api, self.id)

    @property
    def mcp(self) -> AsyncSandboxMcp:
        return AsyncSandboxMcp(self._api, self.id)

    @classmethod
    async def create(
        cls,
        image: LocalPath | None = None,
        *,
        name: str | None = None,
        profile: str | None = None,
        snapshot: str | AsyncSnapshot | None = None,
        files_only: bool = False,
        provider: str | None = None,
        runner_labels: Mapping[str, str] | None = None,
        size: str | Size | None = None,
        mounts: Mounts = (),
        env: Mapping[str, str] | None = None,
        environment: str | None = None,
        secrets: str | Iterable[str] = (),
        network: Preset | None = None,
        allow: Iterable[str] = (),
        deny: Iterable[str] = (),
        ttl: Duration | None = None,
        on_timeout: OnTimeout | None = None,
        idle_timeout: Duration | None = None,
        key: str | None = None,
        used_by: Mapping[str, str] | None = None,
        wait: Duration | None = None,
        agent: str | None = None,
        model: str | None = None,
        skills: str | Iterable[str] | None = None,
        mcp: str | Iterable[str] = (),
        client: Client | None = None,
    ) -> Self:
        """`key` names a piece of work: the same key gives the same sandbox. `wait` is how long to queue."""
        spec = sandbox_spec(
            image=image,
            name=name,
            profile=profile,
            snapshot=snapshot,
            files_only=files_only,
            provider=provider,
            runner_labels=runner_labels,
            size=size,
            mounts=mounts,
            env=env,
            environment=environment,
            secrets=secrets,
            network=network,
            allow=allow,
            deny=deny,
            ttl=ttl,
            on_timeout=on_timeout,
            idle_timeout=idle_timeout,
            key=key,
            used_by=used_by,
            wait=wait,
            agent=agent,
            model=model,
            skills=skills,
            mcp=mcp,
        )
        api = api_of(client)
        await prepare_image(api, spec)
        reply = await api.call(
            "POST", "/v1/sandboxes", codec.encode(spec), headers=only_once(), repeatable=True
        )
        made = cls(api, codec.convert(reply, SandboxInfo))
        if snapshot:
            made._tell_of_loss()
        return made

    @classmethod
    async def get(cls, id_or_name: str, *, client: Client | None = None) -> Self:
        api = api_of(client)
        described = codec.convert(await api.call("GET", sandbox_path(id_or_name)), SandboxInfo)
        if described.status == "destroyed":
            raise errors.SandboxNotFoundError(f"The sandbox {id_or_name} was deleted.")
        return cls(api, described)

    @classmethod
    async def list(
        cls,
        *,
        status: str | Iterable[str] | None = None,
        profile: str | None = None,
        label: str | Iterable[str] | Mapping[str, str] | None = None,
        client: Client | None = None,
    ) -> builtins.list[Self]:
        """Those with one of the statuses and every label (`KEY` or `KEY=VALUE` of `used_by`), oldest first.

        One that was destroyed stays listed for a minute.
        """
        api = api_of(client)
        labels = [f"{key}={value}" for key, value in label.items()] if isinstance(label, Mapping) else label
        url = with_query(
            "/v1/sandboxes",
            status=arguments.strings(status),
            profile=profile,
            label=arguments.strings(labels),
            limit=10_000,
        )
        found = await api.call("GET", url, parse=lambda page: codec.decode(page, builtins.list[SandboxInfo]))
        return [cls(api, item) for item in found]

    async def info(self) -> SandboxInfo:
        self.last_seen = codec.convert(await self._api.call("GET", self._path), SandboxInfo)
        return self.last_seen

    async def delete(self) -> None:
        """Works in every status. It is no error if the sandbox is gone already."""
        with contextlib.suppress(errors.SandboxNotFoundError):
            await self._api.call("DELETE", self._path, repeatable=True)

    async def pause(self) -> None:
        """Freezes it: no CPU, and every process kept."""
        await self._change("POST", "pause")

    async def hibernate(self, *, memory: bool | None = None) -> None:
        """Frees its memory. Every file is kept, and its processes too where the provider can save them.

        `memory=True` insists on that, and `memory=False` ends them.
        """
        await self._change("POST", "hibernate", codec.encode(Hibernation(memory)))
        self._tell_of_loss()

    @classmethod
    async def wake(cls, id_or_name: str, *, client: Client | None = None) -> Self:
        sandbox = await cls.get(id_or_name, client=client)
        await sandbox._change("POST", "wake")
        return sandbox

    async def set_ttl(
        self, ttl: Duration, *, extend: bool = False, on_timeout: OnTimeout | None = None
    ) -> SandboxInfo:
        """A new time to live from now, where 0 is none; or with `extend`, time added to what is left."""
        term = Term(parse_duration(ttl), extend, on_timeout)
        return await self._change("PUT", "term", codec.encode(term), repeatable=not extend)

    async def expose_port(self, port: int, host_port: int | None = None, *, public: bool = False) -> Port:
        """Its `url` stays the same while the sandbox sleeps. On a server, only `public` lets anyone in."""
        return await ports.publish(self._api, self.id, port, host_port, public)

    async def close_port(self, port: int) -> None:
        await ports.unpublish(self._api, self.id, port)

    async def snapshot(self, name: str | None = None, *, memory: bool = False) -> AsyncSnapshot:
        """Its files at one instant, without its host directories, and with `memory` its processes."""
        reply = await self._api.call(
            "POST", f"{self._path}/snapshots", codec.encode(SnapshotRequest(name, memory))
        )
        return AsyncSnapshot(self._api, reply)

    async def fork(self, n: int = 1, *, memory: bool | None = None) -> builtins.list[Self]:
        """New sandboxes with its files and settings. Each has its own copy of a writable host directory.

        They have its processes where the provider can copy them. `memory` insists on it, or forgoes it.
        """
        reply = await self._api.call("POST", f"{self._path}/forks", codec.encode(ForkRequest(n, memory)))
        forks = [type(self)(self._api, item) for item in codec.convert(reply, builtins.list[SandboxInfo])]
        for fork in forks:
            fork._tell_of_loss()
        return forks

    async def diff(self, since: str | AsyncSnapshot | None = None) -> builtins.list[Change]:
        """What has changed since its start, or since a snapshot. Host directories are left out."""
        url = with_query(f"{self._path}/diff", since=since.id if isinstance(since, AsyncSnapshot) else since)
        return codec.convert(await self._api.call("GET", url), builtins.list[Change])

    async def usage(self) -> SandboxUsage:
        reply = await self._api.call("GET", with_query("/v1/usage", sandbox=self.id))
        return codec.convert(reply, UsageReport).sandboxes[0]

    async def denials(self) -> builtins.list[NetworkEvent]:
        """What the gateway has refused this sandbox, the most recent last."""
        return codec.convert(
            await self._api.call("GET", f"{self._path}/denials"), builtins.list[NetworkEvent]
        )

    async def share(self, *names: str) -> tuple[str, ...]:
        """On a server, lets members, or teams as `team:NAME`, work in it. It returns all who can."""
        return await self._change_shares({"add": names})

    async def unshare(self, *names: str) -> tuple[str, ...]:
        return await self._change_shares({"remove": names})

    async def failure_log(self) -> str:
        """The output of the setup or service that made it fail."""
        return str(await self._api.call("GET", f"{self._path}/failure-log"))

    async def __aenter__(self) -> Self:
        with this_process(self._api.client, self._path) as holder:
            await self._api.call("PUT", f"{self._path}/holder", codec.encode(holder), repeatable=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        let_go(self._api.client, self._path)
        with contextlib.suppress(errors.SandboxNotFoundError):
            await self._api.call("DELETE", f"{self._path}/holder", repeatable=True)

    async def _change(
        self, method: str, action: str, body: bytes = b"", *, repeatable: bool = True
    ) -> SandboxInfo:
        reply = await self._api.call(method, f"{self._path}/{action}", body, repeatable=repeatable)
        self.last_seen = codec.convert(reply, SandboxInfo)
        return self.last_seen

    def _tell_of_loss(self) -> None:
        if reason := self.last_seen.processes_lost:
            self._api.client.on_loss(self.name, reason)

    async def _change_shares(self, change: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
        return tuple(
            await self._api.call("PATCH", f"{self._path}/shares", codec.encode(change), repeatable=True)
        )
