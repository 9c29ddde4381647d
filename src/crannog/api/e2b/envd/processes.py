"""E2B's service for commands and terminals."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator
from typing import Any, Literal

import msgspec

from crannog.api.calls.caller import Frames
from crannog.api.e2b.envd import connect, operations
from crannog.api.e2b.envd.connect import Message, Replies
from crannog.api.e2b.envd.entries import text
from crannog.api.e2b.envd.operations import Process, Started
from crannog.api.e2b.route import E2bCall
from crannog.api.routes import commands
from crannog.model import wire
from crannog.model.commands import ProcessInfo
from crannog.model.errors import ConflictError, InvalidRequestError, cut_off
from crannog.providers.guest_client import in_pieces, validated

service = connect.Service("process.Process")

_KEEPALIVE: object = {"event": {"keepalive": {}}}
_SIGNALS = {"SIGNAL_SIGTERM": 15, "SIGNAL_SIGKILL": 9, 15: 15, 9: 9}
_LIMITS = {"out_of_memory": "memory", "out_of_disk": "disk", "out_of_pids": "processes"}
_DYING_SECONDS = 1


class Config(Message):
    cmd: str
    args: tuple[str, ...] = ()
    envs: dict[str, str] = msgspec.field(default_factory=dict)
    cwd: str | None = None


class Size(Message):
    cols: int = 0
    rows: int = 0


class Pty(Message):
    size: Size | None = None

    @property
    def cells(self) -> dict[str, int]:
        size = self.size or Size()
        return {"cols": size.cols or 80, "rows": size.rows or 24}


class Start(Message):
    process: Config
    pty: Pty | None = None
    tag: str | None = None
    stdin: bool = True


class Selector(Message):
    pid: int | None = None
    tag: str | None = None


class About(Message):
    process: Selector


class Update(About):
    pty: Pty | None = None


class Signal(About):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL", 15, 9]


class Input(Message):
    stdin: bytes = b""
    pty: bytes = b""


class SendInput(About):
    input: Input


class Data(Message):
    input: Input


class InputEvent(Message):
    start: About | None = None
    data: Data | None = None


@service.unary("List", Message)
async def list_processes(call: E2bCall, _: Message) -> object:
    return {"processes": [_process_info(each) for each in await call.caller.ask(operations.list_processes)]}


@service.streaming("Start", Start, _KEEPALIVE)
async def start_process(call: E2bCall, start: Start, replies: Replies) -> object:
    """The deadline ends the command too, even if its client has left. Leaving does not."""
    async with call.caller.frames(
        operations.exec_command,
        command=[start.process.cmd, *start.process.args],
        env=start.process.envs,
        cwd=start.process.cwd or None,
        user=connect.user_of(call),
        timeout=connect.seconds_allowed(call.request),
        stdin=start.stdin,
        terminal=start.pty and start.pty.cells,
        label=start.tag or None,
    ) as frames:
        return await _relay(frames, replies, is_terminal=bool(start.pty))


@service.streaming("Connect", About, _KEEPALIVE)
async def connect_process(call: E2bCall, about: About, replies: Replies) -> object:
    """From now on. Of a command that has ended, it gives the ending."""
    process = await _find(call, about, or_ended=True)
    async with call.caller.frames(commands.read_output, process.id, offset=process.output_bytes) as frames:
        return await _relay(frames, replies, is_terminal=process.terminal)


@service.unary("Update", Update)
async def update_process(call: E2bCall, update: Update) -> None:
    process = await _find(call, update)
    if update.pty:
        await call.caller.ask(commands.resize_terminal, process.id, **update.pty.cells)


@service.unary("SendInput", SendInput)
async def send_input(call: E2bCall, sent: SendInput) -> None:
    await _write(call, await _find(call, sent), sent.input)


@service.taking_stream("StreamInput", InputEvent)
async def stream_input(call: E2bCall, events: AsyncIterator[InputEvent]) -> None:
    process = None
    async for event in events:
        if event.start:
            process = await _find(call, event.start)
        elif event.data and not process:
            raise InvalidRequestError("The stream has input before it names a process.")
        elif event.data and process:
            await _write(call, process, event.data.input)


@service.unary("CloseStdin", About)
async def close_stdin(call: E2bCall, about: About) -> None:
    process = await _find(call, about)
    with contextlib.suppress(ConflictError):  # It is closed already.
        await call.caller.send(commands.write_input, b"", process.id, close=True)


@service.unary("SendSignal", Signal)
async def send_signal(call: E2bCall, sent: Signal) -> None:
    number, selector = _SIGNALS[sent.signal], sent.process
    process = await call.caller.ask(
        operations.signal_process, pid=selector.pid, label=selector.tag, signal=number
    )
    if number == signal.SIGKILL:  # So that the client's next call finds it gone.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DYING_SECONDS):
                await call.caller.ask(commands.get_process, process.id, wait=True)


async def _find(call: E2bCall, about: About, *, or_ended: bool = False) -> Process:
    process: Process = await call.caller.ask(
        operations.get_process, pid=about.process.pid, label=about.process.tag, or_ended=or_ended
    )
    return process


async def _write(call: E2bCall, process: Process, given: Input) -> None:
    await call.caller.send(commands.write_input, in_pieces(given.stdin or given.pty), process.id)


async def _relay(frames: Frames, replies: Replies, *, is_terminal: bool) -> object:
    names = {wire.DATA: "pty" if is_terminal else "stdout", wire.STDERR: "stderr"}
    has_started = False
    async for kind, data in frames:
        if kind in names:
            await replies.send({"event": {"data": {names[kind]: data}}})
        elif kind == wire.EVENT and has_started:
            raise ConflictError("Some output was lost while the link to the sandbox was broken.")
        elif kind == wire.EVENT:
            has_started = True
            await replies.send({"event": {"start": {"pid": validated(data, Started).pid}}})
    return {"event": {"end": _ending(validated(data, ProcessInfo))}}


def _ending(process: ProcessInfo) -> dict[str, Any]:
    if process.reason == "timeout":
        raise connect.deadline_passed()
    if process.reason == "stopped":
        raise cut_off()
    if process.signal:
        name = signal.strsignal(process.signal) if 0 < process.signal < signal.NSIG else None
        ending = {"exitCode": -1, "exited": False, "status": f"signal: {(name or 'unknown').lower()}"}
    else:
        ending = {"exitCode": process.exit_code, "exited": True, "status": f"exit status {process.exit_code}"}
    cause = f" (the sandbox ran out of {_LIMITS[process.reason]})" if process.reason in _LIMITS else ""
    return ending | ({"error": f"{ending['status']}{cause}"} if process.exit_code else {})


def _process_info(process: Process) -> dict[str, Any]:
    cmd, *args = map(text, process.command or [""])
    envs = {text(name): text(value) for name, value in process.env.items()}
    config = {"cmd": cmd, "args": args, "envs": envs} | ({"cwd": text(process.cwd)} if process.cwd else {})
    return {"pid": process.pid, "config": config} | ({"tag": text(process.label)} if process.label else {})
