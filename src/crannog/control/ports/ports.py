"""Published ports: on the host's loopback, or a server's previews. They stay while a sandbox sleeps."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from crannog.control.lifecycle.keeper import Keeper
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import not_usable
from crannog.control.nodes.fleet import Fleet
from crannog.control.ports.preview_domain import preview_domain_of
from crannog.control.ports.previews import MAX_PORTS, Previews, describe_preview
from crannog.control.ports.tunnels import Tunnel, Tunnels
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import ConflictError, CrannogError, NotFoundError, TooLargeError
from crannog.model.ports import Port, PortRequest
from crannog.model.settings import Settings
from crannog.model.tasks import task_group
from crannog.store.records import SandboxRecord

_LOOPBACK = "127.0.0.1"
_PIECE = 1 << 18


def describe_port(port: int, host_port: int) -> Port:
    return Port(port, host_port, f"http://{_LOOPBACK}:{host_port}")


def describe_ports(record: SandboxRecord, opener: Principal | None = None) -> tuple[Port, ...]:
    previews = (describe_preview(each, opener) for each in record.previews if each.origin)
    return (*(describe_port(*pair) for pair in record.ports), *previews)


class Ports:
    def __init__(
        self, registry: Registry, lifecycle: Lifecycle, keeper: Keeper, fleet: Fleet, settings: Settings
    ) -> None:
        self._registry = registry
        self._fleet = fleet
        self._is_server = bool(settings.serving)
        self.tunnels = Tunnels(registry, lifecycle, keeper, fleet)
        self.previews = Previews(registry, preview_domain_of(settings.serving))
        self._listeners: dict[int, socket.socket] = {}
        self._connections: dict[str, dict[asyncio.Task[None], int]] = {}
        lifecycle.on_destroyed.append(self.previews.forget)
        lifecycle.on_destroyed.append(
            lambda entry: self._close(entry, [host for _, host in entry.record.ports])
        )

    def reopen(self) -> None:
        """Listens on every recorded port. One that another program has taken is tried again next time."""
        for entry in () if self._is_server else self._registry.active():
            for port, host_port in () if entry.is_over else entry.record.ports:
                if host_port not in self._listeners:
                    with contextlib.suppress(ConflictError):
                        self._listen(entry, port, host_port)

    def close(self) -> None:
        for entry in self._registry.active():
            self._close(entry, [host_port for _, host_port in entry.record.ports])

    def select(self, principal: Principal, reference: str) -> tuple[Port, ...]:
        return describe_ports(self._registry.find(principal, reference).record, principal)

    def publish(self, principal: Principal, reference: str, request: PortRequest) -> Port:
        entry = self._registry.find(principal, reference)
        if entry.is_over:
            raise not_usable(entry.record)
        if request.public:
            self._fleet.of(entry.record).require("public_ports")
        if self._is_server:
            return self.previews.publish(principal, entry, request)
        for port, host_port in entry.record.ports:
            if port == request.port and request.host_port in (None, host_port):
                return describe_port(port, host_port)
        if len(entry.record.ports) >= MAX_PORTS:
            raise TooLargeError(f"A sandbox can publish {MAX_PORTS} ports.")
        host_port = self._listen(entry, request.port, request.host_port or 0)
        try:
            self._registry.update(entry, ports=(*entry.record.ports, (request.port, host_port)))
        except CrannogError:
            self._close(entry, [host_port])
            raise
        return describe_port(request.port, host_port)

    def unpublish(self, principal: Principal, reference: str, port: int) -> None:
        entry = self._registry.find(principal, reference)
        if any(preview.port == port for preview in entry.record.previews):
            return self.previews.unpublish(entry, port)
        closing = [host_port for own, host_port in entry.record.ports if own == port]
        if not closing:
            raise NotFoundError(f"The sandbox {entry.record.name} has not published port {port}.")
        self._registry.update(entry, ports=tuple(pair for pair in entry.record.ports if pair[0] != port))
        return self._close(entry, closing)

    def open_tunnel(
        self, principal: Principal, reference: str, port: int
    ) -> contextlib.AbstractAsyncContextManager[Tunnel]:
        """Wakes the sandbox, and gives a stream to a port on its loopback."""
        return self.tunnels.open(self._registry.find(principal, reference), port)

    def unpublish_all(self, entry: Entry) -> None:
        self.previews.unpublish(entry)
        closing = [host_port for _, host_port in entry.record.ports]
        self._registry.update(entry, ports=())
        self._close(entry, closing)

    def _listen(self, entry: Entry, port: int, host_port: int) -> int:
        try:
            listener = socket.create_server((_LOOPBACK, host_port), backlog=socket.SOMAXCONN)
        except OSError as error:
            cause = str(error.strerror).partition(" (")[0]
            raise ConflictError(
                f"Port {host_port} of the host cannot be used: {cause}.", "Leave it out to get a free one."
            ) from None
        listener.setblocking(False)
        host_port = int(listener.getsockname()[1])
        self._listeners[host_port] = listener
        asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, entry, port, host_port)
        return host_port

    def _close(self, entry: Entry, host_ports: list[int]) -> None:
        for host_port in host_ports:
            if listener := self._listeners.pop(host_port, None):
                asyncio.get_running_loop().remove_reader(listener.fileno())
                listener.close()
        for task, host_port in self._connections.get(entry.id, {}).items():
            if host_port in host_ports:
                task.cancel()

    def _accept(self, entry: Entry, port: int, host_port: int) -> None:
        try:
            client, _ = self._listeners[host_port].accept()
        except OSError:
            return None
        connections = self._connections.setdefault(entry.id, {})

        def forget(task: asyncio.Task[None]) -> None:
            client.close()
            del connections[task]
            if not connections:
                del self._connections[entry.id]

        task = asyncio.create_task(self._serve(entry, port, client))
        connections[task] = host_port
        return task.add_done_callback(forget)

    async def _serve(self, entry: Entry, port: int, client: socket.socket) -> None:
        client.setblocking(False)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        try:
            async with self.tunnels.open(entry, port) as tunnel, task_group() as directions:
                directions.create_task(_carry(client, tunnel.stream, tunnel.note_inward))
                directions.create_task(_carry(tunnel.stream, client, tunnel.note_outward))
        except* (OSError, CrannogError):
            pass  # The client sees its connection close.


async def _carry(source: socket.socket, target: socket.socket, on_traffic: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    while data := await loop.sock_recv(source, _PIECE):
        on_traffic()
        await loop.sock_sendall(target, data)
    target.shutdown(socket.SHUT_WR)
