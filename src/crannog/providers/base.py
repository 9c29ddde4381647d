"""What a provider is asked to do. Commands and files are not here: they go through the guest."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import IO, Protocol

import msgspec

from crannog.model.diagnosis import Check
from crannog.model.providers import NATIVE, WEAKEST, Isolation
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import Mount
from crannog.model.sizes import Limits
from crannog.model.snapshots import Change
from crannog.model.usage import LiveUsage


class Launch(msgspec.Struct, frozen=True):
    id: str
    limits: Limits
    rootfs: RootFileSystem
    mounts: tuple[Mount, ...]
    env: dict[str, str]
    is_wake: bool = False  # It has run before, and so has files.
    provider: str = NATIVE  # One of ON_A_MACHINE. Later verbs name only the sandbox.


class Offer(msgspec.Struct, frozen=True):
    """One provider on this host. It can be used unless a check has failed."""

    isolation: Isolation = WEAKEST
    checks: tuple[Check, ...] = ()

    @property
    def lack(self) -> Check | None:
        return next((check for check in self.checks if check.status == "failed"), None)


class Memories(Protocol):
    """For providers that declare `memory`. What is saved fits only the files as they were at that instant."""

    async def save(self, sandbox_id: str) -> int:
        """Stops a running sandbox as `stop` does, but keeps its processes on disk. Returns their bytes.

        They are in its state directory, durably, and whole or not at all. After a failure it may still run.
        """

    def size(self, sandbox_id: str) -> int | None:
        """Of what `save` left, if that is whole."""

    async def restore(self, launch: Launch, layer: str | None) -> None:
        """As `start`, with the sandbox's own saved processes or else those that `share` put in `layer`.

        It consumes neither. A failure leaves nothing running, and the files fit for `start`.
        """

    async def share(self, sandbox_id: str, layer: str) -> None:
        """Makes a layer, never mounted, of what `save` left and all else that a clone needs besides files."""

    def forget(self, sandbox_id: str) -> None:
        """Removes what `save` left, if anything, for any provider. The sandbox may be running."""


class Layers(Protocol):
    """Layers are named as in `RootFileSystem`. A sandbox must be frozen or stopped while it is read."""

    async def capture(self, sandbox_id: str, target: str) -> int:
        """Makes a layer of what the sandbox has changed, whole or not at all, and returns its size."""

    async def merge(self, layers: tuple[str, ...], target: str) -> int: ...

    async def export(self, layers: tuple[str, ...], file: IO[bytes]) -> None:
        """Writes the merged files as a tar stream."""

    async def carry(self, sandbox_id: str, old: RootFileSystem, new: RootFileSystem) -> None:
        """Replaces a stopped sandbox's changes with the work in `old`, a capture of it, to lie on `new`.

        That is all of /workspace, and its changes to its home and working directory. It may be repeated.
        """

    async def diff(
        self, sandbox_id: str, layers: tuple[str, ...], since: tuple[str, ...]
    ) -> list[Change]: ...


class Trees(Protocol):
    """Exact copies as streams, which only the same `keeper`, a kind of user, can unpack."""

    keeper: str

    async def pack_layer(self, layer: str, sink: IO[bytes]) -> None: ...

    async def pack_sandbox(self, sandbox_id: str, sink: IO[bytes]) -> None:
        """All that it keeps when it is stopped. It must be frozen or stopped meanwhile."""

    async def unpack_layer(self, layer: str, source: IO[bytes]) -> None: ...

    async def unpack_sandbox(self, sandbox_id: str, source: IO[bytes]) -> None: ...


class Provider(Protocol):
    """A machine. It runs the sandboxes of every provider in ON_A_MACHINE."""

    name: str

    def offer(self, provider: str) -> Offer:
        """Asked at every create, so it only looks for files, and starts nothing."""

    @property
    def memories(self) -> Memories: ...

    @property
    def layers(self) -> Layers: ...

    @property
    def trees(self) -> Trees: ...

    def adopt(self) -> None:
        """In place of `open`, for a visit: running sandboxes can be frozen, and nothing is started."""

    async def open(self, on_exit: Callable[[str], None]) -> set[str]:
        """Adopts the sandboxes that outlived the last daemon, and returns their ids.

        `on_exit` is told of each sandbox that ends without being stopped.
        """

    async def close(self) -> None:
        """Leaves running what still runs."""

    async def tend(self) -> None:
        """Called every so often, to start again whatever helper has died."""

    def available_memory(self) -> int:
        """The bytes that sandboxes could still take, all together."""

    def check_mounts(self, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
        """Refuses what it will not share, and returns the rest in plain form."""

    async def start(self, launch: Launch) -> None:
        """With the files that the sandbox had before, if any. A failure leaves nothing running."""

    async def freeze(self, sandbox_id: str) -> None:
        """No process gets CPU, and all are kept. Like `thaw`, it may be repeated."""

    async def thaw(self, sandbox_id: str) -> None: ...

    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]: ...

    async def stop(self, sandbox_id: str) -> None:
        """Ends every process, and keeps every file."""

    async def delete(self, sandbox_id: str) -> None:
        """Works in any state, and for an id that it does not know."""

    def state_directory(self, sandbox_id: str) -> Path:
        """A directory of the host that the sandbox cannot see, and that goes when it is deleted."""

    def connect(self, sandbox_id: str) -> socket.socket:
        """A new, non-blocking byte stream to the guest."""

    async def diagnose(self) -> list[Check]: ...
