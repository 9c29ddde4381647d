"""E2B's service for arranging and watching files."""

import secrets
from typing import Annotated, Any

from msgspec import Meta

from crannog.api.e2b.envd import connect, operations
from crannog.api.e2b.envd.connect import Message, Replies, user_of
from crannog.api.e2b.envd.entries import Change, entry_info, event_info
from crannog.api.e2b.route import E2bCall
from crannog.api.routes.files import Found
from crannog.model import wire
from crannog.model.errors import ConflictError
from crannog.providers.guest_client import validated

service = connect.Service("filesystem.Filesystem")


class Path(Message):
    path: str = ""


class Move(Message):
    source: str
    destination: str


class Listing(Path):
    depth: Annotated[int, Meta(ge=0, lt=1 << 32)] = 1


class Watch(Path):
    recursive: bool = False
    include_entry: bool = False


class Watcher(Message):
    watcher_id: str


def _at(call: E2bCall, asked: Path) -> dict[str, Any]:
    return {"path": asked.path or None, "user": user_of(call)}


def _watching(call: E2bCall, watch: Watch) -> dict[str, Any]:
    return _at(call, watch) | {"recursive": watch.recursive, "include_entry": watch.include_entry}


@service.unary("Stat", Path)
async def describe_path(call: E2bCall, asked: Path) -> object:
    return {"entry": entry_info(await call.caller.ask(operations.describe_path, **_at(call, asked)))}


@service.unary("MakeDir", Path)
async def make_directory(call: E2bCall, asked: Path) -> object:
    try:
        return {"entry": entry_info(await call.caller.ask(operations.make_directory, **_at(call, asked)))}
    except ConflictError as error:
        raise connect.AlreadyExistsError(error.message) if type(error) is ConflictError else error from None


@service.unary("Move", Move)
async def move_path(call: E2bCall, move: Move) -> object:
    entry = await call.caller.ask(
        operations.move_path, path=move.source, to=move.destination, user=user_of(call)
    )
    return {"entry": entry_info(entry)}


@service.unary("ListDir", Listing)
async def list_directory(call: E2bCall, asked: Listing) -> object:
    entries = await call.caller.ask(operations.list_directory, **_at(call, asked), depth=asked.depth)
    return {"entries": [entry_info(entry) for entry in entries]}


@service.unary("Remove", Path)
async def remove_path(call: E2bCall, asked: Path) -> None:
    await call.caller.ask(operations.remove_path, path=asked.path, user=user_of(call))


@service.streaming("WatchDir", Watch, {"keepalive": {}})
async def watch_directory(call: E2bCall, watch: Watch, replies: Replies) -> None:
    async with call.caller.frames(operations.watch_path, **_watching(call, watch)) as frames:
        await anext(frames)
        await replies.send({"start": {}})
        async for kind, data in frames:
            changes = validated(data, Found[Change]).items if kind == wire.EVENT else []
            await replies.send(*({"filesystem": event_info(change)} for change in changes))


@service.unary("CreateWatcher", Watch)
async def create_watcher(call: E2bCall, watch: Watch) -> object:
    """Its events wait in the sandbox, so they cost the daemon nothing and outlive it."""
    watcher_id = secrets.token_hex(8)
    await call.caller.ask(operations.open_watcher, **_watching(call, watch), id=watcher_id)
    return {"watcherId": watcher_id}


@service.unary("GetWatcherEvents", Watcher)
async def poll_watcher(call: E2bCall, watcher: Watcher) -> object:
    changes = await call.caller.ask(operations.poll_watcher, id=watcher.watcher_id)
    return {"events": [event_info(change) for change in changes]}


@service.unary("RemoveWatcher", Watcher)
async def remove_watcher(call: E2bCall, watcher: Watcher) -> None:
    await call.caller.ask(operations.close_watcher, id=watcher.watcher_id)
