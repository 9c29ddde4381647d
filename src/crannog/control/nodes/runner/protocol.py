"""What a server and a runner say to each other. Neither trusts the other, so the types hold the bounds.

After a greeting each way, a multiplexer has the WebSocket. A stream's target is a sandbox's id, CALLS, or a
name for the tar of one export or unpack. Calls are begun in their order, and answered in any.
"""

import asyncio
import hashlib
import socket
import struct
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Literal, Self

import msgspec
from msgspec import Meta

from crannog.gateway.messages import Grant
from crannog.model import codec
from crannog.model.providers import NATIVE, ON_A_MACHINE, WEAKEST, Isolation
from crannog.model.rootfs import DEFAULT_SHARER, RootFileSystem, Sharer
from crannog.model.sandbox import PathText, Word
from crannog.model.sizes import Limits
from crannog.providers.multiplexer.frames import ProtocolError

VERSION = 1
CALLS, TAR_PREFIX = "calls", "tar-"
LONG_OUTAGE_SECONDS = 120  # Then both ends let go of their streams.
SANDBOX_ID = r"sb-[0-9a-f]{12}\Z"
OWN_LAYER = "layers/snap-"

CALL, CANCEL, ANSWER, FAILURE, EXITED = range(5)

SandboxId = Annotated[str, Meta(pattern=f"^{SANDBOX_ID}")]
SandboxIds = Annotated[list[SandboxId], Meta(max_length=20_000)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Size = Annotated[int, Meta(ge=0, le=1 << 50)]
Layer = Annotated[str, Meta(pattern=r"^layers/(snap|oci|system|tools)-[0-9a-f]{12,32}\Z")]
Layers = Annotated[tuple[Layer, ...], Meta(min_length=1, max_length=500)]
ImageLayer = Annotated[str, Meta(pattern=r"^layers/(oci|system|tools)-[0-9a-f]{12,32}\Z")]
NewLayer = Annotated[str, Meta(pattern=r"^layers/snap-[0-9a-f]{12}\Z")]
Source = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]{0,252}:[0-9]{1,5}\Z")]

_HEADER = struct.Struct(">BQI")  # Kind, the call's number, and length.


class Hello(msgspec.Struct, frozen=True):
    """`session` names the multiplexer that it still has. With a token, `digest` is of its new credential."""

    protocol: int
    version: Word
    process: Word
    session: Word | None
    received: Annotated[int, Meta(ge=0)]
    cpus: Annotated[int, Meta(ge=1, le=4096)]
    many_ids: bool
    private: Annotated[tuple[Word, ...], Meta(max_length=100)]
    digest: Digest | None = None
    provider: Annotated[str, Meta(pattern=rf"^({'|'.join(ON_A_MACHINE)})\Z")] = NATIVE
    isolation: Isolation = WEAKEST


class Welcome(msgspec.Struct, frozen=True):
    name: Word
    session: Word
    received: Annotated[int, Meta(ge=0)]


class Files(msgspec.Struct, frozen=True):
    """A root file system with no binds: those are the runner's to choose."""

    layers: Annotated[tuple[Layer, ...], Meta(max_length=500)]
    env: Annotated[dict[str, str], Meta(max_length=1000)] = {}
    distribution: Word | None = None
    user: Word | None = None
    workdir: PathText = "/"
    sharer: Sharer = DEFAULT_SHARER

    @classmethod
    def of(cls, rootfs: RootFileSystem, layers: tuple[str, ...]) -> Self:
        return cls(layers, rootfs.env, rootfs.distribution, rootfs.user, rootfs.workdir, rootfs.sharer)

    def rootfs(self) -> RootFileSystem:
        return RootFileSystem(
            self.layers, (), self.env, self.distribution, self.user, self.workdir, (), self.sharer
        )


class Image(Files, frozen=True):
    layers: Annotated[tuple[ImageLayer, ...], Meta(min_length=1, max_length=400)]
    sources: Annotated[tuple[Source, ...], Meta(max_length=32)] = ()


class Request(msgspec.Struct, frozen=True, tag=True):
    pass


class AboutSandbox(Request, frozen=True):
    """Those of one sandbox are carried out one after another."""

    id: SandboxId


class Start(AboutSandbox, frozen=True):
    """`isolation` is what the server takes the runner to give."""

    limits: Limits
    files: Files
    is_wake: bool = False
    isolation: Isolation = WEAKEST


class Restore(Start, frozen=True):
    layer: NewLayer | None = None


class Saved(AboutSandbox, frozen=True):
    verb: Literal["save", "size", "forget"]
    at_most: Size = 0


class Share(AboutSandbox, frozen=True):
    target: NewLayer


class Act(AboutSandbox, frozen=True):
    verb: Literal["freeze", "thaw", "stop", "delete"]


class Capture(AboutSandbox, frozen=True):
    target: NewLayer


class Carry(AboutSandbox, frozen=True):
    old: Files
    new: Files


class Diff(AboutSandbox, frozen=True):
    layers: Layers
    since: Layers


class Ask(Request, frozen=True):
    what: Literal["alive", "events", "rotate"]


class Room(Request, frozen=True):
    seconds: float
    of_disk: bool


class Resolve(Request, frozen=True):
    image: PathText
    refresh: bool


class Network(Request, frozen=True):
    """None detaches. Only with `attach` does a sandbox that has no network get one."""

    grants: dict[SandboxId, Grant | None]
    attach: bool = False


class Measure(Request, frozen=True):
    ids: SandboxIds


class Merge(Request, frozen=True):
    layers: Layers
    target: NewLayer


class Export(Request, frozen=True):
    layers: Layers
    stream: Word


class Unpack(Request, frozen=True):
    target: NewLayer
    saved: Files
    many_ids: bool
    stream: Word


class Holds(Request, frozen=True):
    layers: Layers


class Discard(Request, frozen=True):
    layer: NewLayer


class Keep(Request, frozen=True):
    """Every layer that a record names. The others may go in time."""

    layers: list[Layer]


AboutLayers = Merge | Export | Unpack | Capture | Share | Carry | Diff | Holds | Discard | Keep
AnyRequest = Start | Restore | Saved | Act | Ask | Room | Resolve | Network | Measure | AboutLayers


def digest_of(secret: str) -> str:
    """Tokens and credentials are random, so a quick hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Channel:
    """The stream of calls, at either end."""

    def __init__(self, stream: socket.socket) -> None:
        self._stream = stream
        self._early: list[bytes] = []
        self._writer: asyncio.StreamWriter | None = None

    def send(self, kind: int, number: int, content: object = None) -> None:
        payload = codec.encode(content)
        self._early.append(_HEADER.pack(kind, number, len(payload)) + payload)
        self._flush()

    async def listen(self, limit_of: Callable[[int], int]) -> AsyncIterator[tuple[int, int, bytes]]:
        """Until the stream ends. `limit_of` gives the most bytes for a message with that number."""
        reader, self._writer = await asyncio.open_unix_connection(sock=self._stream)
        try:
            self._flush()
            while True:
                kind, number, length = _HEADER.unpack(await reader.readexactly(_HEADER.size))
                if length > limit_of(number):
                    raise ProtocolError("a message is too large")
                yield kind, number, await reader.readexactly(length)
        except (asyncio.IncompleteReadError, ConnectionError):
            return
        finally:
            self._writer.transport.abort()

    def _flush(self) -> None:
        if self._writer:
            if not self._writer.is_closing():
                self._writer.writelines(self._early)
            self._early = []
