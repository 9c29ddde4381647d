"""Every node of this server."""

import contextlib
import socket
from collections.abc import Iterator

from crannog.control.names import new_id
from crannog.control.nodes.absent import AbsentNode
from crannog.control.nodes.base import Node
from crannog.control.nodes.local import LocalNode
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Registry
from crannog.model.errors import InvalidRequestError, ProviderOfflineError
from crannog.model.providers import AUTO, CLOUD, ON_A_MACHINE, WEAKEST, Isolation, strength
from crannog.model.settings import Settings
from crannog.store.records import Record, SandboxRecord, SnapshotRecord

_LOOK_SECONDS = 1


def in_order_of_preference(nodes: list[Node], settings: Settings) -> list[Node]:
    """Other people's code gets the strongest isolation that there is, unless the operator gave an order."""
    if settings.providers or not settings.serving:
        return nodes
    return sorted(nodes, key=lambda node: 1 if node.lack else -strength(node.isolation))


class Fleet:
    def __init__(self, local: LocalNode, registry: Registry, settings: Settings) -> None:
        self.local = local
        self._registry = registry
        self._own_names = settings.providers or ON_A_MACHINE  # The machine need not run any.
        self._settings = settings
        self._machine = {name: local.running(name) for name in ON_A_MACHINE} | {local.name: local}
        self._nodes: dict[str, Node] = {local.id: local}

    def __iter__(self) -> Iterator[Node]:
        """Each machine once."""
        return iter(list(self._nodes.values()))

    @property
    def default(self) -> Node:
        return self.preferred(self._own())[0]

    def preferred(self, nodes: list[Node]) -> list[Node]:
        return in_order_of_preference(nodes, self._settings)

    def own(self, least: Isolation = WEAKEST, node_id: str | None = None) -> Node:
        """The server's first provider with that isolation, on that node if it has one. Else its default."""
        nodes = self.preferred(self._own())
        if least != WEAKEST and not self._settings.providers:
            nodes.sort(key=lambda node: bool(node.lack))
        fit = (node for node in nodes if least == WEAKEST or strength(node.isolation) >= strength(least))
        return min(fit, key=lambda node: node_id not in (None, node.id), default=nodes[0])

    def add(self, node: Node) -> None:
        self._nodes[node.id] = node

    def remove(self, node: Node) -> None:
        del self._nodes[node.id]

    def get(self, node_id: str) -> Node:
        return self._nodes.get(node_id) or AbsentNode(node_id)

    def of(self, record: Record) -> Node:
        if record.node == self.local.id and isinstance(record, SandboxRecord):
            return self._machine.get(record.provider) or AbsentNode(record.provider)
        return self.get(record.node)

    def origin_of(self, snapshot: SnapshotRecord) -> Node:
        """Its node, as the provider that it was taken on if that is still offered."""
        if snapshot.node == self.local.id and snapshot.provider in self._own_names:
            return self._machine[snapshot.provider]
        return self.get(snapshot.node)

    def hosting(self, sandbox_id: str) -> Node:
        entry = self._registry.get(sandbox_id)
        return self.of(entry.record) if entry else AbsentNode("")

    def connect(self, sandbox_id: str) -> socket.socket:
        return self.hosting(sandbox_id).connect(sandbox_id)

    def epoch_of(self, sandbox_id: str) -> tuple[int, int]:
        """It changes when every stream to the guest has broken, though the sandbox may go on."""
        entry = self._registry.get(sandbox_id)
        return self.hosting(sandbox_id).epoch, entry.saves if entry else 0

    async def until_reachable(self, sandbox_id: str, *, through_sleep: bool = False) -> None:
        """For as long as it takes its node to come back, or until the sandbox is over."""
        while (entry := self._registry.get(sandbox_id)) and not entry.is_over:
            await entry.until_settled(through_sleep=through_sleep)
            with contextlib.suppress(ProviderOfflineError):
                return await self.of(entry.record).until_online(_LOOK_SECONDS)
        return None

    def known_to(self, workspace: str) -> list[Node]:
        return [*self._own(), *(node for node in self._nodes.values() if node.workspace == workspace)]

    def named(self, principal: Principal, name: str | None, least: Isolation = WEAKEST) -> Node:
        """Without a name of its own, the default. Whether the caller may use it is not asked here."""
        if name in (None, AUTO, CLOUD):
            return self.own(least)
        known = self.known_to(principal.workspace)
        if found := next((node for node in known if node.name == name), None):
            return found
        usable = [node.name for node in known if node.serves(principal.workspace, principal.member)]
        raise InvalidRequestError(f"There is no provider {name!r}.", f"Use {', '.join([AUTO, *usable])}.")

    def new_layer(self, node: Node) -> str:
        """Its name says where it is, so that whoever lets go of it last need know nothing more."""
        return f"layers/{new_id('snap')}" + ("" if node.id == self.local.id else f"@{node.id}")

    def discard(self, layer: str) -> None:
        self.get(layer.partition("@")[2] or self.local.id).discard(layer)

    def _own(self) -> list[Node]:
        return [self._machine.get(name) or self._nodes[name] for name in self._own_names]
