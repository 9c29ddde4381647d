"""The tool `run`."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta

from crannog.api.calls.caller import Caller, Frames, data_in
from crannog.api.mcp_server import overflow
from crannog.api.mcp_server.tool import Arguments, located, tool
from crannog.api.routes import commands, files
from crannog.model import wire
from crannog.model.commands import OutputStart, ProcessInfo
from crannog.model.errors import CommandError, CrannogError, InvalidRequestError, SandboxFailedError, cut_off
from crannog.providers.guest_client import validated

_HEAD = 8_000
_TAIL = overflow.MAX_SHOWN - _HEAD
_MAX_HELD = 1 << 20
_SETTLE_SECONDS = 1
_KILL_SECONDS = 10
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_REASONS = {
    "killed": "It was killed.",
    "out_of_memory": "The sandbox ran out of memory.",
    "out_of_disk": "It was killed for filling the sandbox's disk.",
    "out_of_pids": "The sandbox reached its limit of processes.",
}


class Run(Arguments):
    command: Annotated[str, Meta(description="A bash command line or script.")]
    cwd: Annotated[str, Meta(description="The directory to start in.")] = "/workspace"
    timeout: Annotated[
        float,
        Meta(gt=0, le=3600, description="Seconds until it is killed. A background command has no limit."),
    ] = 120
    background: Annotated[
        bool, Meta(description="Leave it running, as for a server, with its output going to a file.")
    ] = False


@tool("Run a command", destructive=True, open_world=True)
async def run(caller: Caller, given: Run) -> str:
    """Run a shell command in the Linux sandbox, and get its output (stdout and stderr together) and exit
    code. Files and installed packages stay between calls, but each call has a new shell, so `cd` and
    variables do not. There is no terminal and no input. Of long output you get the start and the end, and
    the path of a file with the rest. For a server or a watcher set `background`; `ports` then gives the user
    a URL for it."""
    if not given.command.strip():
        raise InvalidRequestError("The command is empty.")
    process_id = secrets.token_hex(6)
    try:
        return await (_start if given.background else _run_to_end)(caller, process_id, given)
    except asyncio.CancelledError:
        caller.in_background(_kill(caller, process_id))
        raise


async def _run_to_end(caller: Caller, process_id: str, given: Run) -> str:
    command = f"exec 2>&1; {given.command}"  # Two pipes would lose the order of the lines.
    spec = {"id": process_id, "command": command, "cwd": located(given.cwd), "timeout": given.timeout}
    async with caller.frames(commands.exec_command, None, **spec) as frames:
        start, end = await _gather(frames, _MAX_HELD)
    if end:
        process, output = validated(end, ProcessInfo), await _fitted(caller, start)
    else:  # The guest keeps the output, so gigabytes of it need not come through here.
        process = await caller.ask(commands.get_process, process_id, wait=True)
        output = await _fitted_from_guest(caller, process_id, start, process.output_bytes)
    if process.reason == "stopped":
        raise cut_off()
    if process.reason == "timeout":
        raise CommandError(
            _lines(
                output, f"[Killed after {given.timeout:g} s. Give a longer `timeout`, or set `background`.]"
            )
        )
    return _lines(output, _ending(process))


async def _start(caller: Caller, process_id: str, given: Run) -> str:
    """It is watched for a moment, since most that fail do so at once."""
    log = overflow.new_path(".log")
    await caller.write(log, b"")
    spec = {"id": process_id, "command": f"exec >>{log} 2>&1; {given.command}", "cwd": located(given.cwd)}
    process: ProcessInfo = await caller.ask(commands.start_process, None, background=True, **spec)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_SETTLE_SECONDS):
            process = await caller.ask(commands.get_process, process_id, wait=True)
    async with caller.frames(files.read_file, path=log) as frames:
        start, is_whole = await _gather(frames, _HEAD)
    if process.output_bytes:  # The shell could not parse the line, so nothing was redirected.
        start = await _output_from(caller, process_id, 0)
    output = _lines(_readable(start[:_HEAD]), "" if is_whole else f"[More is in {log}]")
    if process.exit_code is not None:
        return _lines(output, _ending(process))
    return _lines(output, f"[Running. Its output goes to {log}. To stop it: kill -- -{process.pid}]")


async def _fitted(caller: Caller, output: bytes) -> str:
    if len(output) <= overflow.MAX_SHOWN:
        return _readable(output)
    where = await overflow.leave_in_file(caller, "The whole output", output)
    return _ends(output[:_HEAD], output[-_TAIL:], len(output), where)


async def _fitted_from_guest(caller: Caller, process_id: str, start: bytes, size: int) -> str:
    tail = await _output_from(caller, process_id, max(size - _TAIL, 0))
    wanted = max(size - overflow.MAX_FILE, 0)
    async with caller.frames(commands.read_output, process_id, offset=wanted, follow=False) as frames:
        offset = validated((await anext(frames))[1], OutputStart).offset
        what = f"Only the end, {size - offset:,} bytes," if offset else "The whole output"
        where = await overflow.leave_in_file(caller, what, _bounded(frames))
    return _ends(start[:_HEAD], tail, size, where)


def _ends(head: bytes, tail: bytes, size: int, where: str) -> str:
    """Each is cut at the end of a line, if one is near."""
    head = head[: head.rfind(b"\n", -500) + 1 or None]
    tail = tail[tail.find(b"\n", 0, 500) + 1 :]
    gap = f"[{size - len(head) - len(tail):,} of {size:,} bytes are left out here. {where}]"
    return _lines(_readable(head), gap, _readable(tail))


async def _output_from(caller: Caller, process_id: str, offset: int) -> bytes:
    async with caller.frames(commands.read_output, process_id, offset=offset, follow=False) as frames:
        return (await _gather(frames, _TAIL))[0][:_TAIL]


async def _gather(frames: Frames, limit: int) -> tuple[bytes, bytes]:
    """The data and the END frame; or without that frame, the data up to a little past the limit."""
    gathered = bytearray()
    async for kind, data in frames:
        if kind == wire.END:
            return bytes(gathered), bytes(data)
        if kind <= wire.STDERR:
            gathered += data
            if len(gathered) > limit:
                return bytes(gathered), b""
    raise SandboxFailedError("The guest's stream had no end.")


async def _bounded(frames: Frames) -> AsyncIterator[bytes]:
    room = overflow.MAX_FILE
    async for piece in data_in(frames):
        yield piece[:room]
        if (room := room - len(piece)) <= 0:
            return


async def _kill(caller: Caller, process_id: str) -> None:
    with contextlib.suppress(CrannogError, TimeoutError):
        async with asyncio.timeout(_KILL_SECONDS):
            await caller.ask(commands.signal_process, process_id)


def _readable(output: bytes) -> str:
    """As a terminal would leave it: with no colours, and only the last state of a progress bar."""
    lines = _ESCAPES.sub("", output.decode(errors="replace")).split("\n")
    return _CONTROLS.sub("\ufffd", "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def _ending(process: ProcessInfo) -> str:
    return f"[Exit code {process.exit_code}. {_REASONS.get(process.reason or '', '')}".rstrip(". ") + "]"


def _lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
