"""Routes for accesses to a sandbox, and for the editors that work under them."""

from typing import Annotated

from msgspec import Meta

from crannog.api.calls.route import OPEN, READ, SOCKET, Call, Query, Routes
from crannog.api.routes import ssh, terminal
from crannog.api.routes.sandboxes import SANDBOX
from crannog.control.editor.accesses import DESKTOP_INFIX
from crannog.control.editor.editor import MAX_FILE
from crannog.control.sandboxes.registry import Entry
from crannog.model.commands import Terminal
from crannog.model.dashboard import Access, AccessRequest, FileText, GitDiff, GitStatus, Saved, SearchResult
from crannog.model.errors import TooLargeError
from crannog.model.files import FileInfo
from crannog.model.sandbox import PathText, Word
from crannog.store.records import SandboxRecord

routes = Routes()

ACCESSES = f"{SANDBOX}/accesses"
ACCESS = f"{ACCESSES}/{{access}}"

_LOOKING = {"access": ("inspect", "write"), "routine": True}


class PlaceQuery(Query):
    path: PathText = "."


class SaveQuery(Query, kw_only=True):
    path: PathText
    version: Word | None = None


class SearchQuery(PlaceQuery, kw_only=True):
    text: Annotated[str, Meta(min_length=1, max_length=1000, pattern=r"^[^\x00\n\ud800-\udfff]*\Z")]
    ignore_case: bool = False


class GitDiffQuery(PlaceQuery):
    file: PathText | None = None


def _record(call: Call) -> SandboxRecord:
    return call.control.sandboxes.record_for(call.principal, call.sandbox, "read")


async def _enter(call: Call) -> Entry:
    return await call.control.editor.enter(
        call.principal, call.sandbox, call.connection.path_params["access"]
    )


@routes.add("POST", ACCESSES, OPEN, body=AccessRequest, returns=Access, status=201, audits_itself=True)
async def grant_access(call: Call) -> Access:
    """Take access to a sandbox for a time: to inspect it, to write in it, or for a desktop editor."""
    access = call.control.accesses.grant(call.principal, call.sandbox, call.body)
    call.audit("grant_access", _record(call), access=access.id, kind=access.kind, seconds=call.body.seconds)
    return access


@routes.add("GET", ACCESSES, READ, returns=list[Access])
async def list_accesses(call: Call) -> list[Access]:
    """List the accesses to a sandbox that are in force."""
    return call.control.accesses.select(call.principal, call.sandbox)


@routes.add("DELETE", ACCESS, READ, status=204, audits_itself=True)
async def revoke_access(call: Call) -> None:
    """End an access with its connections. Its holder can, and whoever may manage the sandbox."""
    access = call.control.accesses.revoke(call.principal, call.sandbox, call.request.path_params["access"])
    call.server.open_calls.review()
    call.audit("revoke_access", _record(call), access=access.id, kind=access.kind, member=access.member)
    call.control.make_durable()


@routes.add("GET", f"{ACCESS}/tree", OPEN, query=PlaceQuery, returns=list[FileInfo], **_LOOKING)
async def list_in_editor(call: Call) -> list[FileInfo]:
    """List a directory, by name."""
    return await call.control.editor.list_directory(await _enter(call), call.query.path)


@routes.add("GET", f"{ACCESS}/file", OPEN, query=PlaceQuery, returns=FileText, **_LOOKING)
async def read_in_editor(call: Call) -> FileText:
    """Read a text file, with its version."""
    return await call.control.editor.read(await _enter(call), call.query.path)


@routes.add("GET", f"{ACCESS}/search", OPEN, query=SearchQuery, returns=SearchResult, **_LOOKING)
async def search_in_editor(call: Call) -> SearchResult:
    """Find the lines that hold a text, in the files that Git does not ignore."""
    entry, query = await _enter(call), call.query
    return await call.control.repository_view.search(
        entry, query.path, query.text, ignore_case=query.ignore_case
    )


@routes.add("GET", f"{ACCESS}/git/status", OPEN, query=PlaceQuery, returns=GitStatus, **_LOOKING)
async def get_git_status(call: Call) -> GitStatus:
    """List the changes in the repository that holds a directory."""
    return await call.control.repository_view.status(await _enter(call), call.query.path)


@routes.add("GET", f"{ACCESS}/git/diff", OPEN, query=GitDiffQuery, returns=GitDiff, **_LOOKING)
async def get_git_diff(call: Call) -> GitDiff:
    """Get the patch from HEAD to one file, or to all that are tracked."""
    return await call.control.repository_view.diff(await _enter(call), call.query.path, call.query.file)


@routes.add(
    "PUT",
    f"{ACCESS}/file",
    OPEN,
    query=SaveQuery,
    takes="application/octet-stream",
    returns=Saved,
    access=("write",),
)
async def save_in_editor(call: Call) -> Saved:
    """Write a file, only if it still has that version. Without a version it must be new."""
    content = bytearray()
    async for chunk in call.request.stream():
        content += chunk
        if len(content) > MAX_FILE:
            raise TooLargeError(f"The editor saves files of up to {MAX_FILE >> 20} MiB.", "Use `crannog cp`.")
    entry, query = await _enter(call), call.query
    return await call.control.editor.save(call.principal, entry, query.path, query.version, bytes(content))


@routes.add(SOCKET, f"{ACCESS}/terminal", OPEN, query=Terminal, access=("write",))
async def open_terminal(call: Call) -> None:
    """Run a shell. Binary messages are its terminal's bytes, and a text message is a new size, as JSON."""
    await _enter(call)
    await terminal.serve(call)


# SSH's proxy asks for it as for a sandbox of that name, so it needs no set-up of its own.
@routes.add(SOCKET, f"{SANDBOX}{DESKTOP_INFIX}{{access}}/ssh", OPEN, access=("desktop",), for_browsers=False)
async def open_desktop(call: Call) -> None:
    """Speak SSH with a sandbox, for as long as an access lasts."""
    await ssh.open_ssh(call)
