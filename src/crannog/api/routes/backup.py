"""Routes for backup."""

import contextlib
from collections.abc import AsyncGenerator

from crannog.api.calls.route import Call, Routes, Stream
from crannog.model import wire

routes = Routes(needs_server=True)


@routes.add(
    "GET", "/v1/backup", ("server.manage",), gives="application/octet-stream", waits=True, reveals=True
)
async def create_backup(call: Call) -> Stream:
    """Get the server's whole state as one file. It holds the key to every secret."""

    async def frames() -> "AsyncGenerator[list[wire.Frame]]":
        async with contextlib.aclosing(call.control.backups.stream()) as chunks:
            async for chunk in chunks:
                yield [(wire.DATA, chunk)]
        yield [(wire.END, b"{}")]

    return Stream(frames(), None)
