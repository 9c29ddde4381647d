"""Writes replies as bare ASGI."""

import contextlib
import math
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import cast
from urllib.parse import quote

from starlette.types import Message, Scope, Send

from crannog.api.calls.route import RawStream, Stream
from crannog.model import codec, wire
from crannog.model.errors import CrannogError
from crannog.providers.guest_client import validated

_POLICY_VIOLATION = 1008
# The second keeps nginx from gathering a stream.
STREAM_HEADERS = {"x-content-type-options": "nosniff", "x-accel-buffering": "no"}
_ARCHIVE = "application/x-tar"
_LINES = "application/x-ndjson"


class Responder:
    def __init__(self, scope: Scope, send: Send) -> None:
        self.status = 0
        self.restart_notice: Callable[[], str | None] = lambda: None
        self._send = send
        self._streaming: str | None = None
        self._kind = "websocket.http" if scope["type"] == "websocket" else "http"

    async def send_on_socket(self, message: Message) -> None:
        self.status = 101
        await self._send(message)

    async def json(self, status: int, value: object, headers: Mapping[str, str] = {}) -> None:
        body = b"" if status == 204 else codec.encode_compactly(value)
        await self.whole(status, body, "application/json", headers)

    async def whole(self, status: int, body: bytes, media_type: str, headers: Mapping[str, str] = {}) -> None:
        described = {"content-type": media_type, "content-length": str(len(body))} if status != 204 else {}
        await self.start(status, {**described, **headers})
        await self._send({"type": f"{self._kind}.response.body", "body": body})

    async def error(self, error: CrannogError) -> None:
        """A plain stream cannot carry an error, so it is left unfinished, which breaks the connection."""
        if not self.status:
            headers = {"www-authenticate": "Bearer"} if error.http_status == 401 else {}
            headers |= {"retry-after": str(math.ceil(error.retry_after))} if error.retry_after else {}
            await self.json(error.http_status, error.to_wire(), headers)
        elif self._streaming == wire.MEDIA_TYPE:
            await self._send({"type": "http.response.body", "body": wire.error_message(error)})
        elif self.status == 101:
            await self.close_socket(_POLICY_VIOLATION, error.message)

    async def close_socket(self, code: int = 1000, reason: str = "") -> None:
        if self._kind != "http":
            with contextlib.suppress(OSError, RuntimeError):  # It is closed already.
                reason = reason.encode("ascii", "replace")[:120].decode()
                await self._send({"type": "websocket.close", "code": code, "reason": reason})

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()] + self._notices(status)
        await self._send({"type": f"{self._kind}.response.start", "status": status, "headers": encoded})

    async def piece(self, body: bytes, *, is_last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def stream(self, stream: Stream, media_type: str) -> None:
        """The head waits for the guest's first word, so that an early failure gets its own status."""
        async with contextlib.aclosing(cast("AsyncGenerator[list[wire.Frame]]", stream.batches)) as batches:
            async for frames in batches:
                body = _render(frames, stream, media_type)
                if not self._streaming:
                    if not body and media_type == _ARCHIVE:  # Its size comes before its first file is opened.
                        continue
                    self._streaming = media_type
                    await self.start(200, {"content-type": media_type} | STREAM_HEADERS)
                has_ended = bool(frames) and frames[-1][0] == wire.END
                await self.piece(body, is_last=has_ended)

    async def raw_stream(self, stream: RawStream) -> None:
        async with contextlib.aclosing(stream.pieces) as pieces:
            await self.start(200, {"content-type": stream.media_type} | STREAM_HEADERS)
            async for piece in pieces:
                await self.piece(piece)
        await self.piece(b"", is_last=True)

    def _notices(self, status: int) -> list[tuple[bytes, bytes]]:
        with contextlib.suppress(CrannogError):  # The call itself may have removed the sandbox.
            if status < 400 and (loss := self.restart_notice()) is not None:
                why = [(b"crannog-processes-lost", quote(loss, " ,:'").strip().encode())] if loss else []
                return [(b"crannog-restarted", b"true"), *why]
        return []


def _render(frames: "list[wire.Frame]", stream: Stream, media_type: str) -> bytes:
    checked = [
        (
            kind,
            data
            if kind <= wire.STDERR
            else codec.encode(validated(data, stream.event if kind == wire.EVENT else stream.end)),
        )
        for kind, data in frames
    ]
    if media_type == wire.MEDIA_TYPE:
        return wire.join(checked)
    if media_type == _LINES:
        return b"".join([bytes(data) + b"\n" for kind, data in checked if kind == wire.EVENT])
    return b"".join([data for kind, data in checked if kind <= wire.STDERR])
