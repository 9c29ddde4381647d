"""Cuts a tar stream where its content says, so that what two streams share becomes the same pieces."""

import hashlib
import struct
import sys
import tarfile
from collections.abc import Iterator
from typing import IO

from crannog.model.errors import FileError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SMALLEST = 1 << 20
LARGEST = 8 << 20
# Every entry starts on a block, so a change shifts the rest by whole blocks. A header has its checksum here.
_SAMPLE = struct.Struct(f"<148xQ{tarfile.BLOCKSIZE - 156}x")
_ONE_IN = 2039


def cut(stream: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    """Each piece with its name. It blocks."""
    rest = b""
    while rest := rest + stream.read(LARGEST - len(rest)):
        end = _first_cut(rest)
        piece, rest = rest[:end], rest[end:]
        yield _name_of(piece), piece


def packed(piece: bytes) -> bytes:
    return zstd.compress(piece)


def unpacked(name: str, content: bytes) -> bytes:
    try:
        piece = zstd.ZstdDecompressor().decompress(content, LARGEST)
    except zstd.ZstdError:
        piece = b""
    if _name_of(piece) != name:
        raise FileError(f"The piece {name} in the storage is damaged, or was altered.")
    return piece


def _name_of(piece: bytes) -> str:
    return hashlib.sha256(piece).hexdigest()


def _first_cut(data: bytes) -> int:
    blocks = memoryview(data)[_SMALLEST : len(data) - len(data) % _SAMPLE.size]
    for index, (sample,) in enumerate(_SAMPLE.iter_unpack(blocks)):
        if sample % _ONE_IN == 1:
            return _SMALLEST + index * _SAMPLE.size
    return len(data)
