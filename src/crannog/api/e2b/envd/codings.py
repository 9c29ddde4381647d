"""gzip in both directions, a bounded piece at a time."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator

from isal import isal_zlib

from crannog.model import wire
from crannog.model.errors import InvalidRequestError

_GZIP = 31


def decoded(body: AsyncIterator[bytes], content_encoding: str) -> AsyncIterator[bytes]:
    coding = content_encoding.strip().lower()
    if coding not in ("", "identity", "gzip"):
        raise InvalidRequestError(f"The content encoding {coding!r} is not supported.", "Use gzip, or none.")
    return _inflated(body) if coding == "gzip" else body


def wants_gzip(accept_encoding: str) -> bool:
    """Only where it is asked for alone. Clients list it by default, and on a fast link it costs time."""
    named = [part.replace(" ", "") for part in accept_encoding.lower().split(",")]
    return [part.partition(";")[0] for part in named if not re.search(r";q=0\.?0*\Z", part)] == ["gzip"]


async def deflated(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    packer = isal_zlib.compressobj(1, wbits=_GZIP)
    async for piece in pieces:
        yield packer.compress(piece)
    yield packer.flush()


async def _inflated(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    unpacker = zlib.decompressobj(_GZIP)
    async for rest in body:
        while rest:
            if unpacker.eof:  # A gzip stream may have several members.
                unpacker = zlib.decompressobj(_GZIP)
            try:
                piece = unpacker.decompress(rest, wire.CHUNK)
            except zlib.error as error:
                raise InvalidRequestError(f"The body is not valid gzip: {error}.") from None
            rest = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
            yield piece
            await asyncio.sleep(0)  # A small body can hold gigabytes.
    if not unpacker.eof:
        raise InvalidRequestError("The gzip body is cut short.")
