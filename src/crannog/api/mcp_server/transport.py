"""Streamable HTTP. A quick answer is JSON; a slow one is an event stream, which shows that it is alive."""

import asyncio
import itertools
import json
import secrets
from collections.abc import AsyncGenerator

import msgspec

from crannog.api.calls.route import Call, Raw, RawStream
from crannog.api.mcp_server import protocol
from crannog.api.mcp_server.toolset import named_sandbox
from crannog.model import mcp_serving as rpc
from crannog.model.errors import ForbiddenError, TooLargeError
from crannog.model.mcp_serving import Json

_JSON = "application/json"
_SESSION = "mcp-session-id"
_BEAT_SECONDS = 5
_MAX_BATCH = 32

# A session's id is stored nowhere. It only keeps apart the request ids of clients that share a key.
_under_way: dict["asyncio.Task[Json]", tuple[object, ...]] = {}


async def respond(call: Call) -> Raw | RawStream:
    if "origin" in call.request.headers:
        raise ForbiddenError("/mcp takes no request from a web page, and this one has an Origin header.")
    sandbox = named_sandbox(call)
    if not isinstance(call.body, list) or not call.body:
        return await _Request(call, sandbox, call.body).respond(may_stream=True)
    if len(call.body) > _MAX_BATCH:  # Only the revision 2025-03-26 has batches.
        raise TooLargeError(f"A batch can hold {_MAX_BATCH} messages.")
    replies = [await _Request(call, sandbox, each).respond(may_stream=False) for each in call.body]
    bodies = [reply.body for reply in replies if isinstance(reply, Raw) and reply.body]
    return Raw(b"[%s]" % b",".join(bodies), _JSON) if bodies else Raw(b"", _JSON, 202)


class _Request:
    def __init__(self, call: Call, sandbox: str | None, given: object) -> None:
        self._call, self._sandbox, self._given = call, sandbox, given
        self._status = 200

    async def respond(self, *, may_stream: bool) -> Raw | RawStream:
        try:
            message = protocol.parse(self._call, self._given)
        except protocol.Refusal as refusal:
            return self._whole(self._refuse(refusal))
        if message.id is msgspec.UNSET:
            if message.method == "notifications/cancelled":
                self._cancel(message.get("requestId"))
            return Raw(b"", _JSON, 202)
        if message.method != "tools/call":
            session = {_SESSION: secrets.token_hex(16)} if message.method == "initialize" else {}
            return self._whole(await self._reply(message))._replace(headers=session)
        work = asyncio.create_task(self._reply(message))
        _under_way[work] = self._identity(message.id)
        work.add_done_callback(_under_way.pop)
        may_stream &= any(rpc.EVENT_STREAM in each for each in self._call.request.headers.getlist("accept"))
        try:
            await asyncio.wait([work], timeout=_BEAT_SECONDS if may_stream else None)
        except asyncio.CancelledError:
            self._abandon(message, work)
            raise
        if not work.done():
            return RawStream(self._events(message, work), rpc.EVENT_STREAM)
        # A cancelled request gets no answer.
        return Raw(b"", rpc.EVENT_STREAM) if work.cancelled() else self._whole(work.result())

    async def _events(self, message: protocol.Message, work: "asyncio.Task[Json]") -> AsyncGenerator[bytes]:
        token = message.meta.get("progressToken")
        try:
            for seconds in itertools.count(_BEAT_SECONDS, _BEAT_SECONDS):
                params = {"progressToken": token, "progress": seconds, "message": f"Running for {seconds} s"}
                progress = {"jsonrpc": "2.0", "method": "notifications/progress", "params": params}
                yield _event(progress) if rpc.is_id(token) else b":\n\n"
                if (await asyncio.wait([work], timeout=_BEAT_SECONDS))[0]:
                    break
            if not work.cancelled():
                yield _event(work.result())
        finally:
            self._abandon(message, work)

    async def _reply(self, message: protocol.Message) -> Json:
        try:
            return rpc.result_reply(message.id, await protocol.answer(self._call, self._sandbox, message))
        except protocol.Refusal as refusal:
            return self._refuse(refusal)

    def _refuse(self, refusal: protocol.Refusal) -> Json:
        self._status = 200 if self._call.query.stdio else refusal.status
        return rpc.error_reply(
            self._given.get("id") if isinstance(self._given, dict) else None, *refusal.details
        )

    def _whole(self, reply: Json) -> Raw:
        return Raw(json.dumps(reply).encode(), _JSON, self._status)

    def _identity(self, request_id: object) -> tuple[object, ...]:
        return self._call.principal.key, self._call.request.headers.get(_SESSION), request_id

    def _cancel(self, request_id: object) -> None:
        wanted = self._identity(request_id)
        for work, identity in _under_way.items() if _SESSION in self._call.request.headers else ():
            if identity == wanted:
                work.cancel()

    def _abandon(self, message: protocol.Message, work: "asyncio.Task[Json]") -> None:
        """In the revisions with a handshake, a lost connection is not a cancellation."""
        if message.is_stateless or self._call.query.stdio:
            work.cancel()


def _event(message: Json) -> bytes:
    return f"event: message\ndata: {json.dumps(message)}\n\n".encode()
