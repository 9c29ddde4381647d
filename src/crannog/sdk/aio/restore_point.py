"""The handle of a restore point."""

from __future__ import annotations

import builtins
import os
from typing import Any, Self

from crannog.model import codec
from crannog.model.restore_points import Restored, RestorePointInfo
from crannog.model.snapshots import Change
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath
from crannog.sdk.paths import named_path


class AsyncRestorePoint:
    """A host directory as it was before an agent started. Paths are relative to it, or absolute."""

    def __init__(self, api: AsyncApi, described: object) -> None:
        self.info = codec.convert(described, RestorePointInfo)
        self.id = self.info.id
        self._api = api
        self._path = named_path("restore-point", self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} of {self.info.directory}>"

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[Self]:
        """Oldest first."""
        api = api_of(client)
        return [cls(api, item) for item in await api.call("GET", "/v1/restore-points")]

    async def diff(self, *paths: LocalPath) -> builtins.list[Change]:
        """What has changed in the directory since."""
        return codec.convert(await self._post("diff", paths), builtins.list[Change])

    async def patch(self, *paths: LocalPath) -> str:
        """The same, as a unified diff."""
        return str(await self._post("patch", paths))

    async def restore(self, *paths: LocalPath, save_first: bool = True) -> Restored:
        """Undoes those changes. With `save_first`, the result names a point that undoes this in turn."""
        return codec.convert(await self._post("restore", paths, save_first=save_first), Restored)

    async def delete(self) -> None:
        await self._api.call("DELETE", self._path)

    async def _post(self, action: str, paths: tuple[LocalPath, ...], **more: object) -> Any:
        body = codec.encode({"paths": [os.fspath(path) for path in paths], **more})
        return await self._api.call("POST", f"{self._path}/{action}", body)
