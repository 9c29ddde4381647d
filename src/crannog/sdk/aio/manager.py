"""Pools that last as long as a program needs them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Self

from crannog.model import codec
from crannog.model.profiles import Lease, PoolConfig, PoolInfo
from crannog.sdk.aio.api import api_of
from crannog.sdk.aio.profile import AsyncPool
from crannog.sdk.aio.sandbox import AsyncSandbox
from crannog.sdk.client import Client
from crannog.sdk.holding import let_go, this_process


class AsyncSandboxManager:
    """Keeps `pools`, by profile, until it is closed or its process ends.

    They are the daemon's, so any create of those profiles claims from them. A sandbox that was
    acquired is its caller's to delete.
    """

    def __init__(
        self, pools: Mapping[str, PoolConfig] | None = None, *, client: Client | None = None
    ) -> None:
        self._pools = dict(pools or {})
        self._api = api_of(client)
        self._path = f"/v1/leases/{os.urandom(12).hex()}"
        self._is_open = False

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def warm_up(self) -> None:
        """Returns once every pool has its floor, or raises why one cannot."""
        await self._open()
        for profile in self._pools:
            await AsyncPool.warm_up(profile, client=self._api.client)

    async def acquire(self, profile: str | None = None, **options: Any) -> AsyncSandbox:
        """`options` are those of `Sandbox.create`. A manager with one pool needs no `profile`."""
        await self._open()
        if profile is None and len(self._pools) == 1:
            (profile,) = self._pools
        return await AsyncSandbox.create(profile=profile, client=self._api.client, **options)

    async def metrics(self) -> dict[str, PoolInfo]:
        """For each of its pools: the size, the hit rate and the latency."""
        pools = await AsyncPool.list(client=self._api.client)
        return {pool.profile: pool for pool in pools if pool.profile in self._pools or not self._pools}

    async def close(self) -> None:
        if self._is_open:
            let_go(self._api.client, self._path)
            await self._api.call("DELETE", self._path, repeatable=True)
            self._is_open = False

    async def _open(self) -> None:
        if not self._is_open:
            with this_process(self._api.client, self._path) as holder:
                body = codec.encode(Lease(self._pools, holder))
                await self._api.call("PUT", self._path, body, repeatable=True)
            self._is_open = True
