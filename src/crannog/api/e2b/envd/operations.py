"""The guest's operations that only E2B needs.

They have the form and the names of /v1's routes, for the same checks and audit entries, but no URL.
"""

from typing import Annotated, Any

import msgspec

from crannog.api.calls.route import OPEN, Call, Query, Routes, Stream
from crannog.api.e2b.envd.entries import Change, Entry, Span
from crannog.api.routes import commands
from crannog.api.routes.files import Found
from crannog.model.commands import CommandSpec, ProcessId, ProcessInfo
from crannog.model.sandbox import PathText, Word

_routes = Routes()

Offset = Annotated[int, msgspec.Meta(ge=-(1 << 62), le=1 << 62)]


class LabelledCommand(CommandSpec, frozen=True):
    label: Word | None = None


class Started(msgspec.Struct):
    pid: int
    dropped: int


class Process(ProcessInfo, frozen=True):
    id: ProcessId
    label: str | None = None
    env: dict[str, str] = msgspec.field(default_factory=dict)
    cwd: str | None = None


class Selector(Query):
    pid: int | None
    label: str | None
    or_ended: bool = False


class SignalQuery(Selector, kw_only=True):
    signal: int


class PathQuery(Query, kw_only=True):
    """Without a path, it is the directory in which commands start."""

    path: PathText | None
    user: Word | None


class ChangeQuery(Query, kw_only=True):
    path: PathText
    user: Word | None


class MoveQuery(ChangeQuery):
    to: PathText


class WriteQuery(ChangeQuery):
    metadata: dict[str, str]


class ComposeQuery(ChangeQuery):
    sources: Annotated[list[PathText], msgspec.Meta(min_length=1)]


class ListQuery(PathQuery):
    depth: int


class ReadQuery(PathQuery):
    start: Offset | None
    stop: Offset | None


class WatchQuery(PathQuery):
    recursive: bool
    include_entry: bool
    id: str | None = None


class WatcherQuery(Query):
    id: Word


def _asked(call: Call) -> dict[str, Any]:
    return msgspec.structs.asdict(call.query)


@_routes.add("POST", "", OPEN, body=LabelledCommand, waits=True)
async def exec_command(call: Call) -> Stream:
    arguments = commands.start_arguments(call.body) | {"follow": True}
    return Stream(call.stream_guest("start_by_pid", arguments), Started, ProcessInfo)


@_routes.add("GET", "", OPEN, routine=True)
async def list_processes(call: Call) -> object:
    return await call.ask_guest("list_by_pid", {}, list[Process])


@_routes.add("GET", "", OPEN, query=Selector, routine=True)
async def get_process(call: Call) -> object:
    return await call.ask_guest("find_by_pid", _asked(call), Process)


@_routes.add("POST", "", OPEN, query=SignalQuery)
async def signal_process(call: Call) -> object:
    return await call.ask_guest("signal_by_pid", _asked(call), Process)


@_routes.add("GET", "", OPEN)
async def read_variables(call: Call) -> object:
    return await call.ask_guest("variables", {}, dict[str, str])


@_routes.add("GET", "", OPEN, query=PathQuery)
async def describe_path(call: Call) -> object:
    return await call.ask_guest("describe_entry", _asked(call), Entry)


@_routes.add("GET", "", OPEN, query=ListQuery)
async def list_directory(call: Call) -> object:
    return (await call.ask_guest("list_entries", _asked(call), Found[Entry])).items


@_routes.add("POST", "", OPEN, query=PathQuery)
async def make_directory(call: Call) -> object:
    return await call.ask_guest("make_entry", _asked(call), Entry)


@_routes.add("POST", "", OPEN, query=MoveQuery)
async def move_path(call: Call) -> object:
    return await call.ask_guest("move_entry", _asked(call), Entry)


@_routes.add("DELETE", "", OPEN, query=ChangeQuery)
async def remove_path(call: Call) -> None:
    await call.ask_guest("remove_entry", _asked(call))


@_routes.add("GET", "", OPEN, query=ReadQuery, waits=True)
async def read_file(call: Call) -> Stream:
    return Stream(call.stream_guest("read_entry", _asked(call)), Span)


@_routes.add("PUT", "", OPEN, query=WriteQuery, takes="application/octet-stream")
async def write_file(call: Call) -> object:
    return await call.ask_guest("write_entry", _asked(call), Entry, upload=True)


@_routes.add("POST", "", OPEN, query=ComposeQuery)
async def compose_file(call: Call) -> object:
    return await call.ask_guest("compose_entry", _asked(call), Entry)


@_routes.add("GET", "", OPEN, query=WatchQuery, waits=True)
async def watch_path(call: Call) -> Stream:
    return Stream(call.stream_guest("watch_entries", _asked(call)), Found[Change])


@_routes.add("POST", "", OPEN, query=WatchQuery)
async def open_watcher(call: Call) -> None:
    await call.ask_guest("open_watcher", _asked(call))


@_routes.add("GET", "", OPEN, query=WatcherQuery, routine=True)
async def poll_watcher(call: Call) -> object:
    return (await call.ask_guest("poll_watcher", _asked(call), Found[Change])).items


@_routes.add("DELETE", "", OPEN, query=WatcherQuery, routine=True)
async def close_watcher(call: Call) -> None:
    await call.ask_guest("close_watcher", _asked(call))
