"""Commands in a sandbox: their results, their events, and the handle of a spawned one."""

from __future__ import annotations

import codecs
import contextlib
import io
import time
from collections.abc import AsyncIterator

import msgspec

from crannog.model import codec, errors, wire
from crannog.model.commands import ProcessInfo, Terminal
from crannog.model.results import ExecResult, OutputEvent
from crannog.model.units import Duration, parse_duration
from crannog.sdk.aio import runtime
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.aio.feed import AsyncFeed
from crannog.sdk.aio.streams import AsyncOutput
from crannog.sdk.arguments import Data, content_of
from crannog.sdk.paths import process_path

MAX_RESULT_BYTES = 256 << 20
_SIGKILL = 9


class AsyncProcess:
    """A command that goes on without its client. `sandbox.process(id)` finds it again."""

    def __init__(self, api: AsyncApi, sandbox: str, started: ProcessInfo) -> None:
        self.id = started.id
        self.pid = started.pid
        self.command = started.command
        self.last_seen = started
        self._api = api
        self._sandbox = sandbox
        self._path = process_path(sandbox, started.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.command}>"

    async def info(self) -> ProcessInfo:
        self.last_seen = codec.convert(await self._api.call("GET", self._path), ProcessInfo)
        return self.last_seen

    async def wait(self, timeout: Duration | None = None) -> ExecResult:
        """If `timeout` passes first, it raises CommandTimeoutError and the process goes on."""
        deadline = None if timeout is None else time.monotonic() + parse_duration(timeout)
        with contextlib.suppress(TimeoutError):
            ending = await self._api.call("GET", f"{self._path}?wait=true", deadline=deadline, patient=True)
            if ending.get("reason") == "stopped":  # Reading its output would wake the sandbox again.
                raise errors.cut_off()
        result = await collect(self.frames(follow=False))
        if result.exit_code is None:
            raise _with_result(errors.CommandTimeoutError(f"Process {self.id} is still running."), result)
        return result

    async def kill(self, signal: int = _SIGKILL) -> None:
        """Signals the process and all that it started, even what has detached itself."""
        await self.frames().signal(signal, hurried=False)

    async def write(self, data: Data, *, close: bool = False) -> None:
        """Returns once the process's input has taken it all. `close` then ends the input."""
        await AsyncFeed(self._api, self._path).write(body_of(data), close=close)

    async def close_stdin(self) -> None:
        await self.write(b"", close=True)

    async def resize(self, rows: int, cols: int) -> None:
        await self._api.call(
            "POST", f"{self._path}/resize", codec.encode(Terminal(rows, cols)), repeatable=True
        )

    def output(self, offset: int = 0, *, follow: bool = True) -> AsyncIterator[OutputEvent]:
        """Events from a byte offset, which counts from the end if negative; with `follow`, until the exit."""
        return events(self.frames(offset, follow=follow))

    def frames(self, offset: int = 0, *, follow: bool = True) -> AsyncOutput:
        return AsyncOutput(self._api, self._sandbox, self.id, offset, follow)


def body_of(data: Data) -> memoryview | AsyncIterator[bytes]:
    content = content_of(data)
    return content if isinstance(content, memoryview) else runtime.from_blocking(content)


async def collect(output: AsyncOutput) -> ExecResult:
    kept = {wire.DATA: io.BytesIO(), wire.STDERR: io.BytesIO()}
    room = MAX_RESULT_BYTES

    def result() -> ExecResult:
        stdout, stderr = (stream.getvalue() for stream in kept.values())
        ending = output.ending
        dropped = output.dropped + max(-room, 0)
        return ExecResult(
            ending.get("exit_code"),
            stdout,
            stderr,
            ending.get("signal"),
            ending.get("reason"),
            dropped,
            output.restarted,
        )

    try:
        async for kind, data in output:
            kept[kind].write(data[: max(room, 0)])
            room -= len(data)
        _raise_if_cut_short(output)
    except errors.CommandError as error:
        raise _with_result(error, result()) from None
    return result()


async def events(output: AsyncOutput) -> AsyncIterator[OutputEvent]:
    decoder = codecs.getincrementaldecoder("utf-8")
    decoders = {wire.DATA: decoder("replace"), wire.STDERR: decoder("replace")}
    reported = 0
    async for kind, data in output:
        if output.dropped > reported:
            yield OutputEvent("dropped", output.dropped - reported, output.offset - len(data))
            reported = output.dropped
        raw = bytes(data)
        yield OutputEvent(
            "stdout" if kind == wire.DATA else "stderr", decoders[kind].decode(raw), output.offset, raw
        )
    ending = codec.convert(output.ending, ProcessInfo)
    if ending.exit_code is None:
        return
    for kind, unfinished in decoders.items():
        if rest := unfinished.decode(b"", final=True):
            yield OutputEvent("stdout" if kind == wire.DATA else "stderr", rest, output.offset)
    _raise_if_cut_short(output)
    yield OutputEvent("exit", ending.exit_code, output.offset, process=ending)


def _raise_if_cut_short(output: AsyncOutput) -> None:
    if output.ending.get("reason") == "stopped":
        raise errors.cut_off()
    if output.ending.get("reason") == "timeout":
        raise errors.CommandTimeoutError(
            "The command ran past its timeout, and was killed with all that it started."
        )


def _with_result(error: errors.CommandError, result: ExecResult) -> errors.CommandError:
    error.result = msgspec.structs.replace(result, exit_code=None, signal=None)
    return error
