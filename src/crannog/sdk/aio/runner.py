"""A workspace's runners."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Mapping

from crannog.model import codec
from crannog.model.runners import RunnerChange, RunnerInfo, RunnerSpec
from crannog.sdk.aio.api import api_of
from crannog.sdk.arguments import strings
from crannog.sdk.client import Client
from crannog.sdk.paths import named_path, with_query


class AsyncRunner:
    """`serves` is `"workspace"`, or names of teams."""

    @staticmethod
    async def add(
        name: str,
        *,
        serves: str | Iterable[str] = (),
        labels: Mapping[str, str] | None = None,
        client: Client | None = None,
    ) -> RunnerInfo:
        """Its `token` is for `crannog runner start`, and works once."""
        spec = codec.encode(RunnerSpec(strings(serves), dict(labels or {})))
        return codec.convert(await api_of(client).call("PUT", named_path("runner", name), spec), RunnerInfo)

    @staticmethod
    async def list(*, client: Client | None = None) -> builtins.list[RunnerInfo]:
        return codec.convert(await api_of(client).call("GET", "/v1/runners"), builtins.list[RunnerInfo])

    @staticmethod
    async def edit(
        name: str,
        *,
        serves: str | Iterable[str] | None = None,
        labels: Mapping[str, str] | None = None,
        unlabel: str | Iterable[str] = (),
        draining: bool | None = None,
        client: Client | None = None,
    ) -> RunnerInfo:
        audience = None if serves is None else strings(serves)
        change = codec.encode(RunnerChange(audience, dict(labels or {}), strings(unlabel), draining))
        reply = await api_of(client).call("PATCH", named_path("runner", name), change, repeatable=True)
        return codec.convert(reply, RunnerInfo)

    @staticmethod
    async def rotate(name: str, *, client: Client | None = None) -> RunnerInfo:
        """It replaces its credential, now or on its return. One that is pending gets a new `token`."""
        reply = await api_of(client).call("POST", f"{named_path('runner', name)}/rotate")
        return codec.convert(reply, RunnerInfo)

    @staticmethod
    async def revoke(name: str, *, client: Client | None = None) -> RunnerInfo:
        reply = await api_of(client).call("POST", f"{named_path('runner', name)}/revoke", repeatable=True)
        return codec.convert(reply, RunnerInfo)

    @staticmethod
    async def delete(name: str, *, force: bool = False, client: Client | None = None) -> None:
        await api_of(client).call("DELETE", with_query(named_path("runner", name), force=force))
