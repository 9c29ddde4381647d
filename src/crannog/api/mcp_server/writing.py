"""The tools `write` and `edit`."""

import asyncio
import weakref
from typing import Annotated

from msgspec import Meta

from crannog.api.calls.caller import Caller, data_in
from crannog.api.mcp_server import text_files
from crannog.api.mcp_server.reading import take
from crannog.api.mcp_server.tool import Arguments, FilePath, located, tool
from crannog.api.routes import files
from crannog.model.errors import InvalidRequestError, TooLargeError

# Models send several edits at once, and each must see the one before. A file has many paths, so the
# lock is the sandbox's.
_turns: weakref.WeakValueDictionary[str | None, asyncio.Lock] = weakref.WeakValueDictionary()


class Write(Arguments):
    path: FilePath
    content: Annotated[str, Meta(description="The whole text of the file.")]


class Edit(Arguments):
    path: FilePath
    old_string: Annotated[str, Meta(min_length=1, description="The exact text to replace.")]
    new_string: Annotated[str, Meta(description="The text to put in its place.")]
    replace_all: Annotated[bool, Meta(description="Replace every occurrence.")] = False


@tool("Write a file", destructive=True, idempotent=True)
async def write(caller: Caller, given: Write) -> str:
    """Create a text file in the sandbox, with its directories, or replace one whole. To change part of a
    file, use `edit`."""
    content = text_files.encoded(given.content)
    async with _turns.setdefault(caller.sandbox, asyncio.Lock()):
        await caller.write(located(given.path), content)
    return f"Wrote {len(content):,} bytes to {given.path}"


@tool("Edit a file", destructive=True)
async def edit(caller: Caller, given: Edit) -> str:
    """Replace exact text in a file in the sandbox. `old_string` must occur just once, unless you set
    `replace_all`, so include enough of the lines around it. Leave out the line numbers that `read` adds. The
    file keeps its line endings, encoding and mode."""
    if given.old_string == given.new_string:
        raise InvalidRequestError("`old_string` and `new_string` are the same.")
    async with _turns.setdefault(caller.sandbox, asyncio.Lock()):
        async with caller.frames(files.read_file, path=located(given.path)) as frames:
            content = await take(data_in(frames), text_files.MAX_EDITED)
        if len(content) > text_files.MAX_EDITED:
            raise TooLargeError(
                f"{given.path} is larger than {text_files.MAX_EDITED >> 20} MiB.", "Use `run`, with sed."
            )
        content, count, line = text_files.replaced(
            given.path, content, given.old_string, given.new_string, everywhere=given.replace_all
        )
        await caller.write(located(given.path), content)
    return f"Edited {given.path} {'at' if count == 1 else f'in {count} places, from'} line {line}"
