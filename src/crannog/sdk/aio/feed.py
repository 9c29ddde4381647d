"""Writes to a process's input, so that no byte is lost or repeated when a connection breaks."""

from __future__ import annotations

import os

from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.paths import with_query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.sdk.aio.http import Body

_PIECE = 4 << 20


class AsyncFeed:
    """To a server, input goes in pieces that say where they start, and the guest skips what it has had."""

    def __init__(self, api: AsyncApi, process_path: str) -> None:
        self._api = api
        self._path = f"{process_path}/input"
        self._writer = os.urandom(8).hex()
        self._offset = 0

    async def write(self, body: Body, *, close: bool = False) -> None:
        if not self._api.client.server:
            await self._api.call("POST", with_query(self._path, close=close), body)
        elif isinstance(body, bytes | memoryview):
            for start in range(0, len(body) or 1, _PIECE):
                await self._send(body[start : start + _PIECE], close and start + _PIECE >= len(body))
        else:
            # Each piece costs a round trip, so it takes all that has come meanwhile.
            async for pieces in runtime.read_ahead(body):
                await self.write(b"".join(pieces))
            if close:
                await self._send(b"", close=True)

    async def _send(self, piece: bytes | memoryview, close: bool) -> None:
        path = with_query(self._path, close=close, writer=self._writer, offset=self._offset)
        await self._api.call("POST", path, piece, repeatable=True, patient=True)
        self._offset += len(piece)
