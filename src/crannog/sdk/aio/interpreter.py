"""A sandbox's interpreter: running code, and the contexts that hold its state."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable
from urllib.parse import quote

from crannog.model import codec, errors, wire
from crannog.model.interpreter import CodeEnding, CodeEvent, CodeSpec, ContextInfo, ContextSpec, Execution
from crannog.model.results import ExecResult
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.aio.http import read_frames
from crannog.sdk.command import LocalPath
from crannog.sdk.outage import lost
from crannog.sdk.paths import sandbox_path


class AsyncContexts:
    """Each is a kernel with a state of its own. A language's default one has that language as its id."""

    def __init__(self, api: AsyncApi, sandbox: str) -> None:
        self._api = api
        self._path = f"{sandbox_path(sandbox)}/contexts"

    async def create(self, *, language: str | None = None, cwd: LocalPath | None = None) -> ContextInfo:
        spec = ContextSpec(language, None if cwd is None else os.fspath(cwd))
        return codec.convert(await self._api.call("POST", self._path, codec.encode(spec)), ContextInfo)

    async def list(self) -> builtins.list[ContextInfo]:
        return codec.convert(await self._api.call("GET", self._path), builtins.list[ContextInfo])

    async def restart(self, context: ContextInfo | str = "python") -> None:
        """Ends its kernel and all that it started, even in mid-cell, and starts an empty one."""
        await self._api.call("POST", f"{self._path_of(context)}/restart")

    async def delete(self, context: ContextInfo | str) -> None:
        await self._api.call("DELETE", self._path_of(context))

    def _path_of(self, context: ContextInfo | str) -> str:
        return f"{self._path}/{quote(id_of(context), safe='')}"


def id_of(context: ContextInfo | str) -> str:
    return context.id if isinstance(context, ContextInfo) else context


async def run_code(
    api: AsyncApi, sandbox: str, spec: CodeSpec, on_output: Callable[[CodeEvent], object] | None
) -> Execution:
    events: builtins.list[CodeEvent] = []
    try:
        ending = await _follow(api, sandbox, spec, events, on_output)
        if ending.timed_out:
            outcome = (
                "Its context has lost its state." if ending.restarted else "Its context keeps its state."
            )
            raise errors.CommandTimeoutError(f"The code ran past its timeout, and was interrupted. {outcome}")
    except errors.CommandError as error:
        is_timeout = isinstance(error, errors.CommandTimeoutError)
        so_far = Execution.of(events, ending if is_timeout else CodeEnding())
        stdout, stderr = (text.encode(errors="replace") for text in (so_far.stdout, so_far.stderr))
        error.result = ExecResult(
            None, stdout, stderr, dropped_bytes=so_far.dropped_bytes, restarted=so_far.restarted
        )
        raise
    return Execution.of(events, ending)


async def _follow(
    api: AsyncApi,
    sandbox: str,
    spec: CodeSpec,
    events: builtins.list[CodeEvent],
    on_output: Callable[[CodeEvent], object] | None,
) -> CodeEnding:
    """The request is never sent twice, since the code may have run."""
    response = await api.open("POST", f"{sandbox_path(sandbox)}/code", codec.encode(spec), frames=True)
    frames, ending = read_frames(response), None
    try:
        while True:
            try:
                kind, data = await anext(frames)
            except StopAsyncIteration:
                if ending:
                    return ending
                raise lost(api.client, ConnectionAbortedError("the stream ended early")) from None
            except ConnectionError as error:
                raise lost(api.client, error) from None
            if kind == wire.END:
                ending = codec.decode(data, CodeEnding)
            elif (event := codec.decode(data, CodeEvent)).type != "start":
                events.append(event)
                if on_output:
                    on_output(event)
    finally:
        response.close()  # In mid-cell, this interrupts it.
