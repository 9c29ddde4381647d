"""The tool `read`."""

import base64
import codecs
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta

from crannog.api.calls.caller import Caller, data_in
from crannog.api.mcp_server import text_files
from crannog.api.mcp_server.tool import Arguments, FilePath, located, tool
from crannog.api.routes import files
from crannog.model.errors import TooLargeError
from crannog.model.mcp_serving import Json

_MAX_PAGE = 50_000
_MAX_LINE = 2000
_MAX_IMAGE = 3_750_000  # 5 MB once encoded, which is what models take.


class Read(Arguments):
    path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line to show, counting from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="The most lines to show.")] = 2000


class _Page:
    """Takes a text in pieces, and holds no more of it than it shows."""

    def __init__(self, first: int, limit: int) -> None:
        self.has_more = False
        self._first, self._limit = first, limit
        self._number = 1  # Of the line that is being read.
        self._line = ""
        self._shown: list[str] = []
        self._room = _MAX_PAGE

    def feed(self, text: str) -> None:
        if self._number + (ends := text.count("\n")) < self._first:
            self._number += ends
            self._line = text.rpartition("\n")[2][:1] or ("" if ends else self._line)
            return
        *whole, rest = text.split("\n")
        for part in whole:
            self._end_line(self._line + part)
            if self.has_more:
                return
        self._line = (self._line + rest)[: _MAX_LINE + 2]

    def finish(self) -> str:
        if self._line and not self.has_more:
            self._end_line(self._line)
        if self.has_more:
            self._shown.append(f"[There is more. Continue with offset={self._number}]")
        if self._number == 1:
            return "[The file is empty]"
        return "\n".join(self._shown) or f"[The file ends at line {self._number - 1}]"

    def _end_line(self, line: str) -> None:
        if self._number >= self._first:
            line = line.removesuffix("\r")
            cut = f" [cut at {_MAX_LINE} characters]" if len(line) > _MAX_LINE else ""
            numbered = f"{self._number}\t{line[:_MAX_LINE]}{cut}"
            self._room -= len(numbered) + 1
            if self._room < 0 or len(self._shown) == self._limit:
                self.has_more = True
                return
            self._shown.append(numbered)
        self._number, self._line = self._number + 1, ""


@tool("Read a file", read_only=True)
async def read(caller: Caller, given: Read) -> str | Json:
    """Read a text file in the sandbox. Each line comes after its number and a tab, which are not part of the
    file. A long file comes a page at a time. A PNG, JPEG, GIF or WebP file is shown as an image. To list a
    directory, use `glob`."""
    async with caller.frames(files.read_file, path=located(given.path)) as frames:
        pieces = data_in(frames)
        start = await take(pieces, text_files.SNIFFED)
        if media_type := text_files.image_type(start):
            image = start + await take(pieces, _MAX_IMAGE)
            if len(image) > _MAX_IMAGE:
                raise TooLargeError(
                    f"{given.path} is an image of more than {_MAX_IMAGE / 1e6} MB.", "Read a smaller copy."
                )
            return {"type": "image", "mimeType": media_type, "data": base64.b64encode(image).decode()}
        mark, encoding = text_files.encoding_of(given.path, start)
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        page = _Page(max(given.offset, 1), given.limit)
        page.feed(decoder.decode(start[len(mark) :]))
        while not page.has_more:
            piece = await anext(pieces, b"")
            page.feed(decoder.decode(piece, final=not piece))
            if not piece:
                break
        return page.finish()


async def take(pieces: AsyncIterator[bytes], count: int) -> bytes:
    """More than `count` bytes, unless they end first."""
    taken = bytearray()
    while len(taken) <= count and (piece := await anext(pieces, b"")):
        taken += piece
    return bytes(taken)
