"""Reads multipart/form-data as it arrives, holding no more than one piece of it."""

from collections.abc import AsyncIterator
from email.message import Message
from email.utils import collapse_rfc2231_value

from crannog.model.errors import InvalidRequestError, TooLargeError

MAX_PARTS = 100_000
_MAX_HEAD = 16 << 10


class Form:
    def __init__(self, body: AsyncIterator[bytes], content_type: str) -> None:
        boundary = _parameter(content_type, "boundary")
        if not boundary or len(boundary) > 70:
            raise InvalidRequestError("A multipart body needs a boundary of 1 to 70 characters.")
        self._body = body
        self._delimiter = b"\r\n--" + boundary.encode()
        self._held = b"\r\n"
        self._is_in_part = True  # What comes before the first boundary is skipped like one.

    async def files(self, field: str) -> AsyncIterator[str]:
        """The file name of each part of that field. Its content is to be read before the next."""
        for _ in range(MAX_PARTS + 1):
            async for _ in self.content():
                pass
            while len(self._held) < 2:
                await self._read_more()
            if self._held.startswith(b"--"):
                return
            disposition = await self._read_disposition()
            if _parameter(disposition, "name") == field:
                yield _parameter(disposition, "filename")
        raise TooLargeError(f"The form has more than {MAX_PARTS:,} parts.")

    async def content(self) -> AsyncIterator[bytes]:
        while self._is_in_part:
            held, end = self._held, self._held.find(self._delimiter)
            if end >= 0:
                self._held, self._is_in_part = held[end + len(self._delimiter) :], False
                yield held[:end]
                return
            # A piece that cannot end in the start of a delimiter goes on uncopied.
            end = held.find(b"\r", -len(self._delimiter))
            piece, self._held = (held, b"") if end < 0 else (held[:end], held[end:])
            yield piece
            await self._read_more()

    async def _read_disposition(self) -> str:
        while (end := self._held.find(b"\r\n\r\n", 0, _MAX_HEAD)) < 0:
            if len(self._held) >= _MAX_HEAD:
                raise TooLargeError(f"The headers of a part are larger than {_MAX_HEAD >> 10} KiB.")
            await self._read_more()
        head, self._held, self._is_in_part = self._held[:end], self._held[end + 4 :], True
        for line in head.split(b"\r\n"):
            name, _, value = line.partition(b":")
            if name.lower() == b"content-disposition":
                try:
                    return value.decode()
                except UnicodeDecodeError:
                    raise InvalidRequestError("The name of a part is not UTF-8.") from None
        return ""

    async def _read_more(self) -> None:
        piece = await anext(self._body, None)
        if piece is None:
            raise InvalidRequestError("The multipart body ends before its last boundary.")
        self._held += piece


def _parameter(header: str, name: str) -> str:
    message = Message()
    message["header"] = header
    value = message.get_param(name, "", "header")
    return value if isinstance(value, str) else collapse_rfc2231_value(value)
