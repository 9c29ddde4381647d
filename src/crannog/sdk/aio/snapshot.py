"""The handle of a snapshot."""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterator
from typing import Self

from crannog.model import codec, errors
from crannog.model.snapshots import SnapshotInfo
from crannog.model.whole_file import replacing, write_all
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi, api_of
from crannog.sdk.aio.files import receive
from crannog.sdk.aio.process import body_of
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath
from crannog.sdk.paths import snapshot_path, with_query


class AsyncSnapshot:
    """A sandbox's files, saved. `Sandbox.create(snapshot=...)` starts from one, and copies nothing."""

    def __init__(self, api: AsyncApi, described: object) -> None:
        self.info = codec.convert(described, SnapshotInfo)
        self.id = self.info.id
        self.name = self.info.name
        self._api = api

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @classmethod
    async def get(cls, id_or_name: str, *, client: Client | None = None) -> Self:
        api = api_of(client)
        return cls(api, await api.call("GET", snapshot_path(id_or_name)))

    @classmethod
    async def list(cls, *, client: Client | None = None) -> builtins.list[Self]:
        api = api_of(client)
        return [cls(api, item) for item in await api.call("GET", "/v1/snapshots")]

    @classmethod
    async def load(cls, path: LocalPath, name: str | None = None, *, client: Client | None = None) -> Self:
        """Imports a file that `export` wrote, under its own name unless `name` is given."""
        api = api_of(client)
        await api.call(
            "GET", "/healthz"
        )  # A stream cannot be sent twice, so an old daemon is replaced first.
        try:
            with open(os.path.expanduser(path), "rb") as file:
                return cls(api, await api.call("POST", with_query("/v1/snapshots", name=name), body_of(file)))
        except OSError as error:
            raise errors.from_os_error(error) from None

    async def export(self, path: LocalPath) -> None:
        """Writes it as one tar file, whole or not at all, that only you can read."""
        directory, name = os.path.split(os.path.abspath(os.path.expanduser(path)))

        def save(chunks: Iterator[bytes | memoryview]) -> None:
            parent = os.open(directory, os.O_RDONLY)
            try:
                with replacing(parent, name) as file:
                    for chunk in chunks:
                        write_all(file, chunk)
            finally:
                os.close(parent)

        try:
            await runtime.to_blocking(receive(self._api, f"{snapshot_path(self.id)}/export"), save)
        except OSError as error:
            error.filename = os.fspath(path)
            raise errors.from_os_error(error) from None

    async def delete(self) -> None:
        """Sandboxes that started from it keep their files."""
        await self._api.call("DELETE", snapshot_path(self.id))
