"""Routes for commands and processes."""

import secrets
from typing import Annotated, Any

import msgspec
from starlette.requests import ClientDisconnect

from crannog.api.calls.route import OPEN, Call, Query, Routes, Stream
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model import wire
from crannog.model.commands import (
    CommandSpec,
    OutputStart,
    ProcessId,
    ProcessInfo,
    Signal,
    Terminal,
    check_command,
)
from crannog.model.errors import cut_off
from crannog.providers.guest_client import validated

routes = Routes()

PROCESS = f"{SANDBOX}/processes/{{process}}"
JSON_OUTPUT_LIMIT = 8 << 20


class ExecReply(msgspec.Struct):
    """Output as text. `dropped_bytes` counts what came after the first 8 MiB."""

    process: ProcessInfo
    stdout: str
    stderr: str
    dropped_bytes: int


class WaitQuery(Query):
    wait: bool = False


class OutputQuery(Query):
    offset: Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)] = 0
    follow: bool = True


class InputQuery(Query):
    """With a `writer`, the body starts at `offset` of all that this writer sends, and may be sent again."""

    close: bool = False
    writer: ProcessId | None = None
    offset: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0


def start_arguments(spec: CommandSpec) -> dict[str, Any]:
    check_command(spec)
    arguments: dict[str, Any] = msgspec.to_builtins(spec)
    return arguments | {"id": spec.id or secrets.token_hex(6)}


def _about_process(call: Call, details: msgspec.Struct) -> dict[str, Any]:
    return msgspec.structs.asdict(details) | {"id": call.request.path_params["process"]}


@routes.add(
    "POST", f"{SANDBOX}/exec", OPEN, body=CommandSpec, returns=ExecReply, gives=wire.MEDIA_TYPE, waits=True
)
async def exec_command(call: Call) -> Stream | ExecReply:
    """Run a command to its end. Ask for frames to get its exact bytes as they come."""
    batches = call.stream_guest("start", start_arguments(call.body) | {"follow": True})
    if call.wants_frames:
        return Stream(batches, OutputStart, ProcessInfo)
    output = {wire.DATA: bytearray(), wire.STDERR: bytearray()}
    room = JSON_OUTPUT_LIMIT
    async for frames in batches:
        for kind, data in frames:
            if kind in output:
                output[kind] += data[: max(room, 0)]
                room -= len(data)
    stdout, stderr = (content.decode(errors="replace") for content in output.values())
    process = validated(data, ProcessInfo)
    if process.reason == "stopped":
        raise cut_off()
    return ExecReply(process, stdout, stderr, max(-room, 0))


@routes.add("POST", f"{SANDBOX}/processes", OPEN, body=CommandSpec, returns=ProcessInfo, status=201)
async def start_process(call: Call) -> object:
    """Start a command, and do not wait for it."""
    return await call.ask_guest("start", start_arguments(call.body), ProcessInfo)


@routes.add("GET", f"{SANDBOX}/processes", OPEN, returns=list[ProcessInfo], routine=True)
async def list_processes(call: Call) -> object:
    """List the commands that run or ran lately, oldest first."""
    return await call.ask_guest("processes", {}, list[ProcessInfo])


@routes.add("GET", PROCESS, OPEN, query=WaitQuery, returns=ProcessInfo, waits=True, routine=True)
async def get_process(call: Call) -> object:
    """Describe a process; with `wait`, once it has ended."""
    return await call.ask_guest("describe", _about_process(call, call.query), ProcessInfo)


@routes.add("GET", f"{PROCESS}/output", OPEN, query=OutputQuery, gives="application/octet-stream", waits=True)
async def read_output(call: Call) -> Stream:
    """Read a process's output from an offset. A negative one counts from the end."""
    return Stream(call.stream_guest("output", _about_process(call, call.query)), OutputStart, ProcessInfo)


@routes.add(
    "POST",
    f"{PROCESS}/input",
    OPEN,
    query=InputQuery,
    takes="application/octet-stream",
    status=204,
    routine=True,
)
async def write_input(call: Call) -> None:
    """Write to a process's standard input; with `close`, end it afterwards."""
    try:
        await call.ask_guest("input", _about_process(call, call.query), upload=True)
    except ClientDisconnect:
        if call.query.close and not call.query.writer:  # A writer comes back with the rest.
            process = call.request.path_params["process"]
            call.control.in_background(
                call.control.guests.close_abandoned_input(call.principal, call.sandbox, process)
            )
        raise


@routes.add("POST", f"{PROCESS}/signal", OPEN, body=Signal, status=204)
async def signal_process(call: Call) -> None:
    """Send a signal to a process and to all that it started."""
    await call.ask_guest("signal", _about_process(call, call.body))


@routes.add("POST", f"{PROCESS}/resize", OPEN, body=Terminal, status=204, routine=True)
async def resize_terminal(call: Call) -> None:
    """Resize a process's terminal."""
    await call.ask_guest("resize", _about_process(call, call.body))
