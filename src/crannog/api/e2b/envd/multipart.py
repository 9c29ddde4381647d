"""Reads multipart/form-data as it arrives. Starlette's reader would spool each file to the host's disk."""

from collections import deque
from collections.abc import AsyncIterator
from email.message import Message
from email.utils import collapse_rfc2231_value

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from crannog.model.errors import InvalidRequestError, TooLargeError

MAX_PARTS = 100_000
_MAX_HEAD = 16 << 10


class Form:
    def __init__(self, body: AsyncIterator[bytes], content_type: str) -> None:
        boundary = _parameter(content_type, "boundary")
        if not boundary or len(boundary) > 70:
            raise InvalidRequestError("A multipart body needs a boundary of 1 to 70 characters.")
        self._body = body
        self._head = b""
        self._events: deque[tuple[str, bytes]] = deque()
        self._parser = MultipartParser(
            boundary.encode(),
            {
                "on_header_field": self._add_to_head,
                "on_header_value": self._add_to_head,
                "on_header_end": lambda: self._add_to_head(b"\n", 0, 1),
                "on_headers_finished": self._end_head,
                "on_part_data": lambda data, start, end: self._events.append(("data", data[start:end])),
                "on_part_end": lambda: self._events.append(("part's end", b"")),
                "on_end": lambda: self._events.append(("end", b"")),
            },
        )

    async def files(self, field: str) -> AsyncIterator[str]:
        """The file name of each part of that field. Its content is to be read before the next."""
        parts = 0
        while (event := await self._next())[0] != "end":
            if event[0] != "head":
                continue
            if (parts := parts + 1) > MAX_PARTS:
                raise TooLargeError(f"The form has more than {MAX_PARTS:,} parts.")
            disposition = _disposition_in(event[1])
            if _parameter(disposition, "name") == field:
                yield _parameter(disposition, "filename")

    async def content(self) -> AsyncIterator[bytes]:
        while (event := await self._next())[0] == "data":
            yield event[1]

    async def _next(self) -> tuple[str, bytes]:
        while not self._events:
            piece = await anext(self._body, None)
            if piece is None:
                raise InvalidRequestError("The multipart body ends before its last boundary.")
            try:
                self._parser.write(piece)
            except FormParserError as error:
                raise InvalidRequestError(f"The multipart body is malformed: {error}.") from None
        return self._events.popleft()

    def _add_to_head(self, data: bytes, start: int, end: int) -> None:
        self._head += data[start:end]
        if len(self._head) > _MAX_HEAD:
            raise TooLargeError(f"The headers of a part are larger than {_MAX_HEAD >> 10} KiB.")

    def _end_head(self) -> None:
        self._events.append(("head", self._head))
        self._head = b""


def _disposition_in(head: bytes) -> str:
    """Each line of `head` is a header's name and value, with nothing between them."""
    line = next((line for line in head.split(b"\n") if line.lower().startswith(b"content-disposition")), b"")
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise InvalidRequestError("The name of a part is not UTF-8.") from None


def _parameter(header: str, name: str) -> str:
    message = Message()
    message["header"] = header
    value = message.get_param(name, "", "header")
    return value if isinstance(value, str) else collapse_rfc2231_value(value)
