"""Writes to a process's input, so that no byte is lost or repeated when a connection breaks."""

from __future__ import annotations

import os

from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.outage import Outage
from crannog.sdk.paths import with_query

TYPE_CHECKING = False
if TYPE_CHECKING:
    from crannog.sdk.aio.http import Body

_SMALLEST_PIECE = 1 << 14
_LARGEST_PIECE = 4 << 20


class AsyncFeed:
    """To a server, input goes in pieces that say where they start, and the guest skips what it has had."""

    def __init__(self, api: AsyncApi, process_path: str) -> None:
        self._api = api
        self._path = f"{process_path}/input"
        self._writer = os.urandom(8).hex()
        self._offset = 0
        self._size = _LARGEST_PIECE

    async def write(self, body: Body, *, close: bool = False) -> None:
        if not self._api.client.server:
            await self._api.call("POST", with_query(self._path, close=close), body)
        elif isinstance(body, bytes | memoryview):
            await self._send(memoryview(body), close)
        else:
            # Each piece costs a round trip, so it takes all that has come meanwhile.
            async for pieces in runtime.read_ahead(body):
                await self._send(memoryview(b"".join(pieces)), close=False)
            if close:
                await self._send(memoryview(b""), close=True)

    async def _send(self, rest: memoryview, close: bool) -> None:
        outage = Outage(self._api.client, patient=True)
        while True:
            piece = rest[: self._size]
            is_last = len(piece) == len(rest)
            path = with_query(self._path, close=close and is_last, writer=self._writer, offset=self._offset)
            try:
                await self._api.call("POST", path, piece, repeatable=True, once=True)
            except ConnectionError as error:
                # Or a link that breaks more often than a piece takes would never get past it.
                self._size = max(len(piece) // 8, _SMALLEST_PIECE)
                await runtime.sleep(outage.pause_after(error, was_connected=True))
                continue
            outage.end()
            rest, self._offset = rest[len(piece) :], self._offset + len(piece)
            self._size = min(self._size * 2, _LARGEST_PIECE)
            if is_last:
                return
