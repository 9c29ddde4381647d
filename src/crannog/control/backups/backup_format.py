"""The backup file: a manifest, then parts, each a heading and its content, then an end.

Every frame ends with the SHA-256 of all that came before, so no damaged byte is ever acted on.
"""

import hashlib
import struct
from collections.abc import Iterator
from typing import IO, Annotated

import msgspec

from crannog.model import codec
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.rootfs import RootFileSystem

FORMAT = 1
PIECE = 1 << 20
MAGIC = b"crannog backup\n"
STORE = "store.db"

_LENGTH = struct.Struct(">I")
_NAME = r"[\w-][\w.-]*"
_ANOTHER_COPY = "Restore another copy."


class _Versioned(msgspec.Struct):
    format: int


class Manifest(_Versioned):
    """`keeper` is the kind of user that ran the server. `key_file` is absolute if it was left out."""

    version: str
    created_at: float
    keeper: str
    key_file: str


class File(msgspec.Struct, tag="file"):
    path: Annotated[str, msgspec.Meta(pattern=r"^(?!(.*/)?\.\.(/|\Z))[^/\x00][^\x00\n]*\Z")]


class Layer(msgspec.Struct, tag="layer"):
    name: Annotated[str, msgspec.Meta(pattern=rf"^layers/{_NAME}\Z")]


class SandboxFiles(msgspec.Struct, tag="sandbox"):
    """`rootfs` is what they lay on when they were read, which may be later than the store's copy."""

    id: Annotated[str, msgspec.Meta(pattern=rf"^{_NAME}\Z")]
    rootfs: RootFileSystem


class End(msgspec.Struct, tag="end"):
    pass


Heading = File | Layer | SandboxFiles


class Writer:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def describe(self, what: Manifest | Heading | End) -> bytes:
        return self._frame(codec.encode(what))

    def next_piece(self, content: IO[bytes]) -> tuple[bytes, bool]:
        """A frame, and whether more follow. An empty one ends the content. It blocks."""
        piece = content.read(PIECE)
        return self._frame(piece), bool(piece)

    def _frame(self, payload: bytes) -> bytes:
        self._hash.update(length := _LENGTH.pack(len(payload)))
        self._hash.update(payload)
        return b"".join((length, payload, self._hash.digest()))


class Reader:
    """All of it blocks. Each heading's content must be read before the next heading."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._hash = hashlib.sha256()
        if file.read(len(MAGIC)) != MAGIC:
            raise InvalidRequestError(
                "The file is not a Crannog backup.", "Give it as `crannog backup` wrote it, not compressed."
            )
        manifest = self._frame()
        if codec.decode(manifest, _Versioned).format > FORMAT:
            raise UnsupportedError("A newer Crannog made this backup.", "Upgrade this one.")
        self.manifest = codec.decode(manifest, Manifest)

    def headings(self) -> Iterator[Heading]:
        decoder = msgspec.json.Decoder(Heading | End)
        try:
            while not isinstance(heading := decoder.decode(self._frame()), End):
                yield heading
        except msgspec.DecodeError:
            raise _damaged() from None
        if self._file.read(1):
            raise _damaged()

    def content(self) -> Iterator[bytes]:
        return iter(self._frame, b"")

    def _frame(self) -> bytes:
        self._hash.update(length := self._exactly(_LENGTH.size))
        if (size := _LENGTH.unpack(length)[0]) > PIECE:
            raise _damaged()
        self._hash.update(payload := self._exactly(size))
        if self._exactly(self._hash.digest_size) != self._hash.digest():
            raise _damaged()
        return payload

    def _exactly(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise InvalidRequestError("The backup is cut short.", _ANOTHER_COPY)
        return data


def _damaged() -> InvalidRequestError:
    return InvalidRequestError("The backup is damaged or was altered.", _ANOTHER_COPY)
