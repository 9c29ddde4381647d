"""Port 49999: `run_code` and its contexts."""

import time
from collections.abc import AsyncGenerator

import msgspec

from crannog.api.calls.caller import Frames
from crannog.api.calls.route import RawStream
from crannog.api.e2b.identity import by_either_token
from crannog.api.e2b.route import INTERPRETER_PORT, E2bCall, E2bRoutes
from crannog.api.routes import interpreter
from crannog.model import codec, wire
from crannog.model.errors import CrannogError
from crannog.model.interpreter import COLUMNS, CodeEnding, CodeEvent, CodeResult

routes = E2bRoutes(INTERPRETER_PORT)

_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    COLUMNS: "data",
}


class Cell(msgspec.Struct):
    code: str
    context_id: str | None = None
    language: str | None = None
    env_vars: dict[str, str] | None = None


class NewContext(msgspec.Struct):
    language: str | None = None
    cwd: str | None = None


@routes.add("POST", "/execute", body=Cell, waits=True)
async def execute(call: E2bCall) -> None:
    """A client's timeout is its leaving, which interrupts the cell."""
    cell = call.body
    fields = {"context": cell.context_id, "language": cell.language, "env": cell.env_vars or {}}
    async with call.caller.frames(
        interpreter.run_code, None, source=cell.code, as_data=True, **fields
    ) as frames:
        first = await anext(frames)  # So that a refusal gets its own status.
        await call.responder.raw_stream(RawStream(_lines(call, first, frames), "application/x-ndjson"))


async def _lines(call: E2bCall, first: "wire.Frame", rest: Frames) -> AsyncGenerator[bytes]:
    yield _translated(*first)
    try:
        async for frame in rest:
            yield _translated(*frame)
    except CrannogError as error:
        if not call.control.e2b.get(call.sandbox):
            raise  # From the broken stream, the client goes on to find that the sandbox is gone.
        yield _line(type="error", name=type(error).__name__, value=str(error), traceback="")


def _translated(kind: int, data: bytes | memoryview) -> bytes:
    if kind == wire.END:
        return _ending(codec.decode(data, CodeEnding))
    event = codec.decode(data, CodeEvent)
    if event.result:
        return _line(type="result", **_result(event.result))
    return _line(type=event.type, text=event.text, timestamp=time.time_ns()) if event.text else b""


def _ending(ending: CodeEnding) -> bytes:
    lines = _line(type="number_of_executions", execution_count=ending.count)
    if ending.dropped_bytes:
        text = f"{ending.dropped_bytes:,} bytes of output were dropped.\n"
        lines += _line(type="stderr", text=text, timestamp=time.time_ns())
    if ending.error:
        lines += _line(type="error", **msgspec.structs.asdict(ending.error))
    return lines + _line(type="end_of_execution")


def _result(result: CodeResult) -> dict[str, object]:
    fields = {name: result.data[kind] for kind, name in _FIELDS.items() if kind in result.data}
    if (text := result.text or "")[1:] and text[0] == text[-1] and text[0] in "'\"":
        fields["text"] = text[1:-1]  # E2B shows a string without its quotes.
    extra = {kind: value for kind, value in result.data.items() if kind not in _FIELDS}
    return fields | {"extra": extra, "is_main_result": result.is_main}


def _line(**fields: object) -> bytes:
    return codec.encode(fields) + b"\n"


@routes.add("GET", "/contexts", identify=by_either_token)
async def list_contexts(call: E2bCall) -> object:
    return await call.caller.ask(interpreter.list_contexts)


@routes.add("POST", "/contexts", identify=by_either_token, body=NewContext, waits=True)
async def create_context(call: E2bCall) -> object:
    return await call.caller.ask(interpreter.create_context, language=call.body.language, cwd=call.body.cwd)


@routes.add("POST", "/contexts/{name}/restart", identify=by_either_token, waits=True)
async def restart_context(call: E2bCall) -> None:
    await call.caller.at(name=call.name).ask(interpreter.restart_context)


@routes.add("DELETE", "/contexts/{name}", identify=by_either_token)
async def delete_context(call: E2bCall) -> None:
    await call.caller.at(name=call.name).ask(interpreter.delete_context)
