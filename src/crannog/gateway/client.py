"""The daemon's handle on the gateway, which runs in a process of its own."""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from crannog.gateway.hosts import parse_hosts
from crannog.gateway.link import Link
from crannog.gateway.messages import Attach, Configure, Detach, Grant, Revise, TakeEvents
from crannog.gateway.names import canonical_host, join_port
from crannog.gateway.pod_link import PodAddress
from crannog.model.errors import SandboxFailedError
from crannog.model.network import NetworkEvent

_FIRST_BACKOFF_SECONDS = 0.05
_MAX_BACKOFF_SECONDS = 5.0
_HEALTHY_SECONDS = 30

_SOCKET_TRAITS = (socket.SO_DOMAIN, socket.SO_TYPE, socket.SO_PROTOCOL, socket.SO_ACCEPTCONN)
_TCP_LISTENER = (socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, 1)
_UDP_SOCKET = (socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_UDP, 0)

log = logging.getLogger(__name__)


class Gateway:
    """`sources` are the package sources, as exact hosts and ports. `authority` and `roots` are PEM.

    If the process dies, sandboxes have no network until it has been started again and `on_restart`
    has attached them anew.
    """

    def __init__(
        self,
        sources: Sequence[tuple[str, int]],
        authority: bytes,
        roots: bytes,
        private: tuple[str, ...] | None = None,
    ) -> None:
        self.settings = Configure(
            sources=[join_port(canonical_host(host), port) for host, port in sources],
            hosts=parse_hosts(os.environ.get("CRANNOG_HOSTS", "")),
            authority=authority,
            roots=roots,
            private=private,
        )
        self.on_restart: list[Callable[[], None]] = []
        self._link: Link | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Returns once the process is launched. Calls made before it is ready wait in its socket."""
        self._link = Link(self.settings)
        self._supervisor = asyncio.create_task(self._supervise(self._link))

    async def attach(self, sandbox_id: str, grant: Grant, state_dir: Path, tcp_fd: int, dns_fd: int) -> None:
        """The descriptors stay the caller's. Attaching again replaces the sockets and ends connections."""
        _check_socket(tcp_fd, _TCP_LISTENER, "a listening IPv4 TCP socket")
        _check_socket(dns_fd, _UDP_SOCKET, "an IPv4 UDP socket")
        if self._link:
            await self._link.tell(Attach(sandbox_id, grant, str(state_dir)), (tcp_fd, dns_fd))

    async def attach_pod(self, sandbox_id: str, grant: Grant, state_dir: Path, pod: PodAddress) -> None:
        """The gateway dials the pod for its traffic."""
        if self._link:
            await self._link.tell(Attach(sandbox_id, grant, str(state_dir), pod), ())

    async def detach(self, sandbox_id: str) -> None:
        """Once this returns, the sandbox's sockets are closed and its `state_dir` is left alone."""
        if self._link:
            await self._link.ask(Detach(sandbox_id))

    async def revise(self, grants: dict[str, Grant]) -> None:
        """Once this returns they hold, for open connections too. Those not attached are passed over."""
        if self._link and grants:
            await self._link.ask(Revise(grants))

    async def take_events(self) -> dict[str, list[NetworkEvent]]:
        """Each sandbox's, since they were last taken."""
        return (await self._link.ask(TakeEvents())).events if self._link else {}

    async def stop(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])
        if self._link:
            await self._link.close()

    async def _supervise(self, link: Link) -> None:
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            started_at = time.monotonic()
            await link.ended.wait()
            log.error("The gateway ended with status %d; starting it again", await link.close())
            if time.monotonic() - started_at > _HEALTHY_SECONDS:
                backoff = _FIRST_BACKOFF_SECONDS
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS)
            try:
                link = self._link = Link(self.settings)
            except OSError as error:
                log.error("The gateway cannot be started: %s", error)
            else:
                for listener in self.on_restart:
                    asyncio.get_running_loop().call_soon(listener)


def _check_socket(fd: int, expected: tuple[int, ...], description: str) -> None:
    traits = None
    with contextlib.suppress(OSError):
        borrowed = socket.socket(fileno=fd)
        try:
            traits = tuple(borrowed.getsockopt(socket.SOL_SOCKET, trait) for trait in _SOCKET_TRAITS)
        finally:
            borrowed.detach()
    if traits != expected:
        raise SandboxFailedError(f"The sandbox did not hand the gateway {description}.")
