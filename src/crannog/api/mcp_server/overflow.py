"""Output that is too long for a model is left in a file in the sandbox."""

import contextlib
import secrets
from collections.abc import AsyncIterator

from crannog.api.calls.caller import Caller
from crannog.api.routes import files
from crannog.model.errors import FileError, PathNotFoundError
from crannog.model.files import FileInfo

DIRECTORY = "/tmp/crannog-output"
MAX_SHOWN = 20_000
MAX_FILE = 64 << 20

_MAX_EARLIER_BYTES = 192 << 20
_MAX_EARLIER_FILES = 100
_SUFFIX = ".out"


def new_path(suffix: str) -> str:
    return f"{DIRECTORY}/{secrets.token_hex(4)}{suffix}"


async def leave_in_file(caller: Caller, what: str, content: bytes | AsyncIterator[bytes]) -> str:
    """A sentence that says where it is. A full disk must not cost the model the part that it can be shown."""
    path = new_path(_SUFFIX)
    try:
        await _remove_oldest(caller)
        await caller.write(path, content)
    except (FileError, PathNotFoundError) as error:
        return f"The rest could not be saved: {error.message}"
    return f"{what} is in {path}"


async def fitted_list(caller: Caller, lines: list[str], limit: int, noun: str) -> str:
    shown, room = [], MAX_SHOWN
    for line in lines[:limit]:
        if (room := room - len(line) - 1) < 0:
            break
        shown.append(line)
    if len(shown) < len(lines):
        whole = "\n".join([*lines, ""]).encode(errors="backslashreplace")
        where = await leave_in_file(caller, "The whole list", whole)
        shown.append(f"[The first {len(shown)} of {len(lines):,} {noun}. {where}]")
    return "\n".join(shown)


async def _remove_oldest(caller: Caller) -> None:
    with contextlib.suppress(PathNotFoundError):
        found: list[FileInfo] = await caller.ask(files.list_directory, path=DIRECTORY)
        own = [each for each in found if each.type == "file" and each.name.endswith(_SUFFIX)]
        own.sort(key=lambda each: each.modified_at, reverse=True)
        size = 0
        for count, each in enumerate(own[: 2 * _MAX_EARLIER_FILES]):
            if (size := size + each.size) > _MAX_EARLIER_BYTES or count >= _MAX_EARLIER_FILES:
                await caller.ask(files.remove_path, path=f"{DIRECTORY}/{each.name}")
