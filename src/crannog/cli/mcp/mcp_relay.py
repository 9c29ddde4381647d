"""Carries MCP's messages between standard input and output and `/mcp`, where the tools are."""

from __future__ import annotations

import asyncio
import contextlib
import json
import sys
import threading
from typing import Any

from crannog.cli.mcp.mcp_sandbox import ServedSandbox
from crannog.cli.messages import as_typed, show_error
from crannog.model import mcp_serving as rpc
from crannog.model.errors import CrannogError, SandboxNotFoundError, SandboxNotRunningError, UnreachableError
from crannog.sdk.aio.api import api_of
from crannog.sdk.aio.http import AsyncResponse
from crannog.sdk.paths import with_query

_MAX_LINE = 64 << 20  # The server's limit is lower, but its refusal can name the request.
_LAST_CALLS_SECONDS = 1
_UNCERTAIN = "It may have taken effect, so check before you repeat it."
_HEADERS = f"accept: {rpc.EVENT_STREAM}\r\ncontent-type: application/json\r\n"


def relay(sandbox: ServedSandbox) -> None:
    # Not asyncio.run, which at the end would wait for a sandbox that is still being made.
    with sandbox.held:
        asyncio.new_event_loop().run_until_complete(_Relay(sandbox).run())


class _Relay:
    def __init__(self, sandbox: ServedSandbox) -> None:
        self._sandbox = sandbox
        self._api = api_of(None)
        self._under_way: dict[asyncio.Task[None], Any] = {}

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = loop.create_future()

        def read() -> None:
            try:
                while line := sys.stdin.buffer.readline(_MAX_LINE):
                    loop.call_soon_threadsafe(self._take, line)
            finally:
                loop.call_soon_threadsafe(self._ended.set_result, None)

        threading.Thread(target=read, daemon=True).start()
        await self._ended
        if calls := [work for work, message in self._under_way.items() if _calls_a_tool(message)]:
            for work in (await asyncio.wait(calls, timeout=_LAST_CALLS_SECONDS))[1]:
                work.cancel()
        await asyncio.gather(*self._under_way, return_exceptions=True)

    def _take(self, line: bytes) -> None:
        if not line.strip():
            return
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            _send(rpc.error_reply(None, rpc.PARSE_ERROR, f"The JSON is malformed: {error}."))
            return
        if not isinstance(message, dict) or ("id" in message and not message.keys() & {"result", "error"}):
            work = asyncio.create_task(self._carry(message, line))
            self._under_way[work] = message
            work.add_done_callback(self._under_way.pop)
        elif message.get("method") == "notifications/cancelled" and isinstance(message.get("params"), dict):
            for work, request in self._under_way.items():
                if isinstance(request, dict) and request["id"] == message["params"].get("requestId"):
                    work.cancel()  # That closes its connection, which is how the server hears of it.

    async def _carry(self, message: Any, line: bytes) -> None:
        is_call, reference = _calls_a_tool(message), None
        try:
            reference = await self._sandbox.reference() if is_call else None
            path = with_query("/mcp", stdio=True, sandbox=reference)
            response = await self._api.open("POST", path, line, headers=_HEADERS, repeatable=not is_call)
            with contextlib.closing(response):
                await _pass_on(response)
        except (SandboxNotFoundError, SandboxNotRunningError) as error:
            if reference and self._sandbox.replace(reference):
                error.hint = "Its files are gone. The next call gets a new sandbox."
            _fail(message, error)
        except CrannogError as error:
            if reference and isinstance(error, UnreachableError):
                error.hint = _UNCERTAIN
            _fail(message, error)
        except OSError as error:
            _fail(message, UnreachableError(f"The call was cut off: {error}.", _UNCERTAIN))


async def _pass_on(response: AsyncResponse) -> None:
    if not response.headers.get(b"content-type", b"").startswith(rpc.EVENT_STREAM.encode()):
        _write(await response.read())
        return
    rest = b""
    while pieces := await response.next_pieces():
        *lines, rest = b"".join([rest, *pieces]).split(b"\n")
        for line in lines:
            if line.startswith(b"data: "):
                _write(line.removeprefix(b"data: "))


def _calls_a_tool(message: Any) -> bool:
    messages = message if isinstance(message, list) else [message]
    return any(isinstance(each, dict) and each.get("method") == "tools/call" for each in messages)


def _fail(message: Any, error: CrannogError) -> None:
    """A tool's failure is a result, so that the model sees it and can tell the user."""
    show_error(error)
    text = as_typed(str(error))
    if not isinstance(message, dict):
        _send(rpc.error_reply(None, rpc.INVALID_REQUEST, text))
    elif _calls_a_tool(message):
        result = {"content": [rpc.text_content(text)], "isError": True, "resultType": "complete"}
        _send(rpc.result_reply(message["id"], result))
    else:
        _send(rpc.error_reply(message["id"], rpc.INTERNAL_ERROR, text))


def _send(message: rpc.Json) -> None:
    _write(json.dumps(message).encode())


def _write(message: bytes) -> None:
    if message:
        with contextlib.suppress(BrokenPipeError):  # The client has gone, and its input ends next.
            sys.stdout.buffer.write(message + b"\n")
            sys.stdout.buffer.flush()
