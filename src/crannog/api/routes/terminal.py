"""Carries a shell's terminal over a WebSocket. When that closes, the guest hangs up on the shell."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncGenerator
from typing import Any, cast

import msgspec

from crannog.api.calls.route import Call
from crannog.model import codec, wire
from crannog.model.commands import ProcessInfo, Terminal
from crannog.model.dashboard import SOCKET_PROTOCOL
from crannog.model.errors import ConflictError, cut_off
from crannog.model.tasks import cancel_all
from crannog.providers.guest_client import in_pieces, validated


async def serve(call: Call) -> None:
    process_id, socket = f"web-{secrets.token_hex(6)}", call.socket
    request = {"id": process_id, "command": None, "user": None, "stdin": True}
    started = call.stream_guest("login", request | {"terminal": msgspec.structs.asdict(call.query)})
    async with contextlib.aclosing(cast("AsyncGenerator[list[wire.Frame]]", started)) as batches:
        first = await anext(batches)  # A shell that cannot start gets a status of its own.
        await socket.accept(SOCKET_PROTOCOL if SOCKET_PROTOCOL in socket.scope["subprotocols"] else None)
        directions = [
            asyncio.create_task(_show(call, first, batches)),
            asyncio.create_task(_type(call, process_id)),
        ]
        try:
            await next(asyncio.as_completed(directions))
        finally:
            await cancel_all(directions)


async def _show(call: Call, frames: "list[wire.Frame]", batches: "AsyncGenerator[list[wire.Frame]]") -> None:
    while True:
        if output := b"".join(data for kind, data in frames if kind <= wire.STDERR):
            await call.socket.send_bytes(output)
        if frames[-1][0] == wire.END:
            break
        frames = await anext(batches)
    if validated(frames[-1][1], ProcessInfo).reason == "stopped":
        raise cut_off()


async def _type(call: Call, process_id: str) -> None:
    async def tell(operation: str, details: dict[str, Any], data: bytes | None = None) -> None:
        upload = None if data is None else in_pieces(data)
        with contextlib.suppress(ConflictError):  # The shell has ended, which its output tells.
            await call.control.guests.call(
                call.principal, call.sandbox, operation, {"id": process_id, **details}, object, upload
            )

    while (message := await call.socket.receive())["type"] == "websocket.receive":
        if (text := message.get("text")) is not None:
            await tell("resize", msgspec.structs.asdict(codec.decode(text, Terminal)))
        else:
            await tell("input", {"close": False}, message["bytes"])
