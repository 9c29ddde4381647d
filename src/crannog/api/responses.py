"""Writes replies as bare ASGI."""

import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import cast

from starlette.types import Send

from crannog.api.route import Stream
from crannog.model import codec, wire
from crannog.model.errors import CrannogError
from crannog.providers.guest_client import validated

_LINES = "application/x-ndjson"


class Responder:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._streaming: str | None = None
        self.was_restarted: Callable[[], bool] = lambda: False

    async def json(self, status: int, value: object) -> None:
        body = b"" if status == 204 else codec.encode(value)
        headers = (
            [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))] if body else []
        )
        await self._send(
            {"type": "http.response.start", "status": status, "headers": headers + self._notices(status)}
        )
        await self._send({"type": "http.response.body", "body": body})

    async def error(self, error: CrannogError) -> None:
        """A plain stream cannot carry an error, so it is left unfinished, which breaks the connection."""
        if not self._streaming:
            await self.json(error.http_status, error.to_wire())
        elif self._streaming == wire.MEDIA_TYPE:
            await self._send({"type": "http.response.body", "body": wire.error_message(error)})

    async def stream(self, stream: Stream, media_type: str) -> None:
        """The head waits for the guest's first word, so that an early failure gets its own status."""
        async with contextlib.aclosing(cast("AsyncGenerator[list[wire.Frame]]", stream.batches)) as batches:
            async for frames in batches:
                body = _render(frames, stream, media_type)
                if not self._streaming:
                    self._streaming = media_type
                    headers = [
                        (b"content-type", media_type.encode()),
                        (b"x-content-type-options", b"nosniff"),
                    ]
                    await self._send(
                        {
                            "type": "http.response.start",
                            "status": 200,
                            "headers": headers + self._notices(200),
                        }
                    )
                await self._send(
                    {"type": "http.response.body", "body": body, "more_body": frames[-1][0] != wire.END}
                )

    def _notices(self, status: int) -> list[tuple[bytes, bytes]]:
        with contextlib.suppress(CrannogError):  # The call itself may have removed the sandbox.
            if status < 400 and self.was_restarted():
                return [(b"crannog-restarted", b"true")]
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
