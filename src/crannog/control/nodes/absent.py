"""Stands in for a node that records name and this server does not have."""

import socket
from typing import IO, Any, NoReturn, cast

from crannog.control.nodes.base import News, Node
from crannog.control.principal import Principal
from crannog.gateway.messages import Grant
from crannog.model.errors import CrannogError, UnreachableError
from crannog.model.network import NetworkEvent
from crannog.model.providers import CAPABILITIES
from crannog.model.rootfs import RootFileSystem
from crannog.model.usage import LiveUsage
from crannog.providers.base import Launch, Layers


class AbsentNode(Node):
    """A runner that was removed, a provider that was turned off, or another server's machine."""

    kind = "absent"
    capabilities = frozenset(CAPABILITIES) - {"all_secrets", "memory"}

    def __init__(self, node_id: str) -> None:
        super().__init__()
        self.id = self.name = node_id
        self.layers = cast(Layers, _Refusing(self))

    def offline_error(self) -> CrannogError:
        return UnreachableError(f"It is on the node {self.id}, which this server does not have.")

    async def until_online(self, seconds: float | None = None) -> NoReturn:
        raise self.offline_error()

    async def open(self, news: News) -> None:
        pass

    async def close(self) -> None:
        pass

    async def resolve(self, principal: Principal, image: str, *, refresh: bool = False) -> RootFileSystem:
        raise self.offline_error()

    async def start(self, launch: Launch) -> None:
        raise self.offline_error()

    async def freeze(self, sandbox_id: str) -> None:
        raise self.offline_error()

    thaw = stop = freeze

    async def delete(self, sandbox_id: str) -> None:
        pass

    detach = delete

    async def usage(self, sandbox_ids: list[str]) -> dict[str, LiveUsage]:
        return {}

    def connect(self, sandbox_id: str) -> socket.socket:
        raise ConnectionRefusedError

    async def attach(self, sandbox_id: str, grant: Grant) -> None:
        raise self.offline_error()

    async def revise(self, grants: dict[str, Grant]) -> None:
        pass

    async def take_events(self) -> dict[str, list[NetworkEvent]]:
        return {}

    async def unpack(
        self, archive: IO[bytes], layer: str, saved: RootFileSystem, many_ids: bool
    ) -> RootFileSystem:
        raise self.offline_error()

    async def sync(self) -> None:
        pass

    def discard(self, layer: str) -> None:
        pass


class _Refusing:
    def __init__(self, node: Node) -> None:
        self._node = node

    def __getattr__(self, _name: str) -> Any:
        raise self._node.offline_error()
