"""A node: one place where sandboxes run, with its own images, layers and gateway. Records name it by id."""

import abc
import asyncio
import contextlib
import socket
from collections.abc import Mapping
from typing import IO, Protocol

from crannog.control.principal import Principal
from crannog.gateway.messages import Grant
from crannog.model.diagnosis import Check
from crannog.model.errors import CrannogError, ProviderOfflineError, UnsupportedError
from crannog.model.network import NetworkEvent
from crannog.model.providers import CAPABILITIES, WEAKEST, Isolation, ProviderStatus
from crannog.model.rootfs import RootFileSystem
from crannog.model.usage import LiveUsage
from crannog.providers.base import Launch, Layers
from crannog.store.records import SandboxRecord

PATIENCE_SECONDS = 30  # Enough for a runner to come back after a restart of either end.
RUNNER = "runner"


class News(Protocol):
    """What a node tells. Whatever it says of another node's sandboxes is passed over."""

    async def arrived(self, node: "Node", alive: set[str]) -> None:
        """It can be called again, and runs those. Returns once it agrees with the records."""

    def exited(self, node: "Node", sandbox_id: str) -> None:
        """Unasked, and with its files whole."""

    def lost(self, node: "Node", sandbox_id: str, reason: str) -> None:
        """With its files."""


class Node(abc.ABC):
    """The verbs that it shares with `Provider` mean the same.

    A machine is one of these for each of its providers, all with one id.
    """

    id: str
    name: str  # Of the provider, as users type it.
    kind: str
    layers: Layers
    capabilities: frozenset[str]
    workspace: str | None = None  # The only one that knows of it.
    labels: Mapping[str, str] = {}
    cpus: float = 1
    private: tuple[str, ...] = ()  # The private ranges that a runner opens.
    many_ids = True
    stores_layers = False  # They are in the server's storage from the first.
    is_draining = False
    epoch = 0  # It changes when every stream to the node has broken, though its sandboxes may not have.

    def __init__(self) -> None:
        self.online = asyncio.Event()

    @property
    def isolation(self) -> Isolation:
        return WEAKEST

    @property
    def lack(self) -> Check | None:
        """What its host would need to start a sandbox."""
        return None

    @property
    def status(self) -> ProviderStatus:
        if self.lack:
            return "unavailable"
        return "offline" if not self.online.is_set() else "draining" if self.is_draining else "online"

    @property
    def opens_private(self) -> bool:
        return bool(self.private)

    @property
    def root(self) -> str | None:
        """The most powerful user that its sandboxes have."""
        return "root" if self.many_ids else None

    async def until_online(self, seconds: float | None = PATIENCE_SECONDS) -> None:
        """Not while a sandbox's lock is held, which `News.arrived` needs."""
        if not self.online.is_set():
            try:
                await asyncio.wait_for(self.online.wait(), seconds)
            except TimeoutError:
                raise self.offline_error() from None

    def offline_error(self) -> CrannogError:
        what = RUNNER if self.kind == RUNNER else "provider"
        return ProviderOfflineError(
            f"The {what} {self.name} is offline.", "`crannog providers` shows each one."
        )

    def require(self, capability: str) -> None:
        if capability not in self.capabilities:
            meaning = CAPABILITIES[capability].lower()
            raise UnsupportedError(f"The provider {self.name} lacks the capability {capability}: {meaning}.")

    def require_available(self) -> None:
        if lack := self.lack:
            raise UnsupportedError(f"The provider {self.name} is not available: {lack.detail}.", lack.fix)

    def serves(self, workspace: str, member: str) -> bool:
        """An empty `member` is the workspace itself, for a pool."""
        return True

    def suits(self, record: SandboxRecord) -> bool:
        """Whether `auto` may choose it for a sandbox that has passed `check`."""
        return True

    def check(self, record: SandboxRecord) -> None:
        """Refuses, by name, what it cannot honour of a new sandbox."""
        self.require_available()
        if record.spec.mounts:
            self.require("mounts")

    @abc.abstractmethod
    async def open(self, news: News) -> None:
        """It is online once `news.arrived` has returned, now or later."""

    @abc.abstractmethod
    async def close(self) -> None: ...

    def wind_up(self) -> None:  # noqa: B027
        """The server is stopping, and must not be kept waiting by a node that is away."""

    def stop_later(self, sandbox_id: str) -> None:  # noqa: B027
        """For a node that is away, and may come back without `News.arrived`."""

    def deleting(self, sandbox_id: str) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, whatever holds the sandbox's lock to wait for this node is soon made to fail."""
        return contextlib.nullcontext()

    async def tend(self) -> None:  # noqa: B027  Most have no helpers to look after.
        """Twice a second."""

    async def wait_for_room(self, seconds: float, *, of_disk: bool = True) -> None:  # noqa: B027
        """Raises CapacityError. Without this, `start` may."""

    async def holds(self, layers: tuple[str, ...]) -> bool:
        """Of layers that were made there. A runner may have come back with another disk."""
        return True

    @abc.abstractmethod
    async def resolve(self, principal: Principal, image: str, *, refresh: bool = False) -> RootFileSystem: ...

    @abc.abstractmethod
    async def start(self, launch: Launch) -> None:
        """SandboxNotFoundError means that a wake has found its files gone."""

    # The verbs of `Memories`, for a node with the capability `memory`.

    async def save(self, sandbox_id: str, at_most: int) -> int:
        raise NotImplementedError

    async def restore(self, launch: Launch, layer: str | None) -> None:
        raise NotImplementedError

    async def share_saved(self, sandbox_id: str, layer: str) -> None:
        raise NotImplementedError

    async def saved_size(self, sandbox_id: str) -> int | None:
        return None

    async def forget_saved(self, sandbox_id: str) -> None:  # noqa: B027
        pass

    @abc.abstractmethod
    async def freeze(self, sandbox_id: str) -> None: ...

    @abc.abstractmethod
    async def thaw(self, sandbox_id: str) -> None: ...

    @abc.abstractmethod
    async def stop(self, sandbox_id: str) -> None: ...

    @abc.abstractmethod
    async def delete(self, sandbox_id: str) -> None:
        """Out of reach it does nothing, and is asked again on its return. So it is with `detach`."""

    @abc.abstractmethod
    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]: ...

    @abc.abstractmethod
    def connect(self, sandbox_id: str) -> socket.socket:
        """Out of reach it raises ConnectionError."""

    @abc.abstractmethod
    async def attach(self, sandbox_id: str, grant: Grant) -> None:
        """Gives it its network. A `revise` that comes meanwhile holds too."""

    @abc.abstractmethod
    async def detach(self, sandbox_id: str) -> None: ...

    @abc.abstractmethod
    async def revise(self, grants: dict[str, Grant]) -> None:
        """Out of reach it does not wait, and they hold from its return."""

    @abc.abstractmethod
    async def take_events(self) -> dict[str, list[NetworkEvent]]: ...

    @abc.abstractmethod
    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        """Makes a layer of what `layers.export` wrote on any node, from the file's position on."""

    @abc.abstractmethod
    async def sync(self) -> None:
        """Returns once every layer would outlast a power cut."""

    @abc.abstractmethod
    def discard(self, layer: str) -> None: ...
