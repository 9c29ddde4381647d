"""Routes for files. A relative path starts at /workspace; `user` says whose rights apply."""

from typing import Annotated, Any, Generic, TypeVar

import msgspec

from crannog.api.calls.route import OPEN, Call, Query, Routes, Stream
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model.files import FileEvent, FileInfo, GrepMatch, TransferStart
from crannog.model.sandbox import PathText, Word

routes = Routes()

FILES = f"{SANDBOX}/files"

T = TypeVar("T")


class Found(msgspec.Struct, Generic[T]):
    items: list[T]


class PathQuery(Query, kw_only=True):
    path: PathText
    user: Word | None = None


class WriteQuery(PathQuery):
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o777)] | None = None


class RecursiveQuery(PathQuery):
    recursive: bool = False


class MoveQuery(PathQuery):
    to: PathText


class GlobQuery(PathQuery):
    pattern: PathText


class GrepQuery(GlobQuery):
    include: PathText = "*"
    ignore_case: bool = False


class DownloadQuery(PathQuery):
    measure: bool = False


class UploadQuery(PathQuery):
    name: str = ""


def _arguments(call: Call) -> dict[str, Any]:
    return msgspec.structs.asdict(call.query)


@routes.add("GET", FILES, OPEN, query=PathQuery, gives="application/octet-stream", waits=True)
async def read_file(call: Call) -> Stream:
    """Read a file."""
    return Stream(call.stream_guest("read", _arguments(call)), TransferStart)


@routes.add("PUT", FILES, OPEN, query=WriteQuery, takes="application/octet-stream", status=204)
async def write_file(call: Call) -> None:
    """Write a file, whole or not at all, making its directories."""
    await call.ask_guest("write", _arguments(call), upload=True)


@routes.add("DELETE", FILES, OPEN, query=RecursiveQuery, status=204)
async def remove_path(call: Call) -> None:
    """Remove a file or directory."""
    await call.ask_guest("remove", _arguments(call))


@routes.add("GET", f"{FILES}/stat", OPEN, query=PathQuery, returns=FileInfo)
async def describe_path(call: Call) -> object:
    """Describe a path, without following it if it is a link."""
    return await call.ask_guest("stat", _arguments(call), FileInfo)


@routes.add("GET", f"{FILES}/list", OPEN, query=PathQuery, returns=list[FileInfo])
async def list_directory(call: Call) -> object:
    """List a directory, by name."""
    return (await call.ask_guest("list", _arguments(call), Found[FileInfo])).items


@routes.add("POST", f"{FILES}/mkdir", OPEN, query=PathQuery, status=204)
async def make_directory(call: Call) -> None:
    """Make a directory and its parents."""
    await call.ask_guest("mkdir", _arguments(call))


@routes.add("POST", f"{FILES}/move", OPEN, query=MoveQuery, status=204)
async def move_path(call: Call) -> None:
    """Rename a file or directory to `to`."""
    await call.ask_guest("move", _arguments(call))


@routes.add("GET", f"{FILES}/glob", OPEN, query=GlobQuery, returns=list[str])
async def glob_paths(call: Call) -> object:
    """Find the paths beneath `path` that match a pattern."""
    return (await call.ask_guest("glob", _arguments(call), Found[str])).items


@routes.add("GET", f"{FILES}/grep", OPEN, query=GrepQuery, returns=list[GrepMatch])
async def grep_files(call: Call) -> object:
    """Find the lines that match a Python regular expression."""
    return (await call.ask_guest("grep", _arguments(call), Found[GrepMatch])).items


@routes.add("GET", f"{FILES}/watch", OPEN, query=RecursiveQuery, gives="application/x-ndjson", waits=True)
async def watch_path(call: Call) -> Stream:
    """Follow the changes to a file or directory."""
    return Stream(call.stream_guest("watch", _arguments(call)), FileEvent)


@routes.add("GET", f"{FILES}/archive", OPEN, query=DownloadQuery, gives="application/x-tar", waits=True)
async def download_archive(call: Call) -> Stream:
    """Get a file or directory as a tar stream whose top entry is `.`."""
    return Stream(call.stream_guest("download", _arguments(call)), TransferStart)


@routes.add("PUT", f"{FILES}/archive", OPEN, query=UploadQuery, takes="application/x-tar", status=204)
async def upload_archive(call: Call) -> None:
    """Unpack an uncompressed tar stream into `path`."""
    await call.ask_guest("upload", _arguments(call), upload=True)
