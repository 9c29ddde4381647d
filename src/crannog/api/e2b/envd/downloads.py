"""GET /files."""

import posixpath
import re
from collections.abc import AsyncIterator
from urllib.parse import quote

from starlette.datastructures import Headers

from crannog.api.calls.caller import Frames
from crannog.api.calls.responses import STREAM_HEADERS
from crannog.api.calls.route import Raw
from crannog.api.e2b.envd import codings, operations
from crannog.api.e2b.envd.entries import Span
from crannog.api.e2b.envd.signatures import FileQuery, by_token_or_signature
from crannog.api.e2b.route import ENVD_PORT, E2bCall, E2bRoutes
from crannog.model import codec, wire
from crannog.model.errors import SandboxFailedError
from crannog.providers.guest_client import validated

routes = E2bRoutes(ENVD_PORT, identify=by_token_or_signature)

_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})|bytes=-(\d{1,18})", re.ASCII)
_HEADERS = STREAM_HEADERS | {
    # The dashboard shares this origin, so a sandbox's file must never become a page or a script there.
    "content-type": "application/octet-stream",
    "content-security-policy": "sandbox; default-src 'none'",
    "cache-control": "no-store",
    "access-control-allow-origin": "*",  # The URL is the whole credential.
}


@routes.add("GET", "/files", query=FileQuery, waits=True)
async def download_file(call: E2bCall) -> Raw | None:
    query, responder = call.query, call.responder
    start, stop = _range_in(call.request.headers)
    async with call.caller.frames(
        operations.read_file, path=query.path or None, user=query.username or None, start=start, stop=stop
    ) as frames:
        span = validated((await anext(frames))[1], Span)
        name = quote(posixpath.basename(query.path), safe="", errors="replace")
        status, headers = 200, _HEADERS | {"content-disposition": f"attachment; filename*=UTF-8''{name}"}
        pieces = _content(frames, None if span.size is None else span.stop - span.start)
        if start is not None and span.size:
            if span.start >= span.stop:
                body = codec.encode({"code": 416, "message": f"The file has only {span.size} bytes."})
                return Raw(body, "application/json", 416, {"content-range": f"bytes */{span.size}"})
            status, headers["content-range"] = 206, f"bytes {span.start}-{span.stop - 1}/{span.size}"
        if status == 200 and codings.wants_gzip(call.request.headers.get("accept-encoding", "")):
            pieces, headers["content-encoding"] = codings.deflated(pieces), "gzip"
        elif span.size is not None:
            headers |= {"content-length": str(max(span.stop - span.start, 0)), "accept-ranges": "bytes"}
        await responder.start(status, headers)
        async for piece in pieces:
            await responder.piece(piece)
    await responder.piece(b"", is_last=True)
    return None


def _range_in(headers: Headers) -> tuple[int | None, int | None]:
    """As the bounds of a slice. HTTP lets a server ignore a range, as it must one that has a condition."""
    match = None if "if-range" in headers else _RANGE.fullmatch(headers.get("range", ""))
    if not match:
        return None, None
    first, last, suffix = match.groups()
    if suffix:
        return (-int(suffix), None) if int(suffix) else (0, 0)
    return int(first), int(last) + 1 if last else None


async def _content(frames: Frames, length: int | None) -> AsyncIterator[bytes]:
    sent = 0
    async for kind, data in frames:
        sent += len(data) if kind == wire.DATA else 0
        if length is not None and (sent > length or (kind == wire.END and sent < length)):
            raise SandboxFailedError("The guest sent another length than it had announced.")
        if kind == wire.DATA:
            yield bytes(data)
