"""Streams to the ports on a sandbox's loopback. Their traffic wakes it and keeps it awake."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from crannog.control.lifecycle.keeper import Keeper
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.lifecycle.transitions import FROZEN, RUNNING, state_of
from crannog.control.nodes.fleet import Fleet
from crannog.control.resources.slots import Slots
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.model.errors import CrannogError, NotFoundError, SandboxNotRunningError
from crannog.providers.guest_client import GuestCall, GuestGoneError

MAX_CONNECTIONS = 1024  # For each sandbox.
MAX_PUBLIC = 768  # Of those, so that strangers leave some for whoever has a key.
CROWDED = 512
MAX_FOR_ADDRESS_WHEN_CROWDED = 16
MAX_SSH_CONNECTIONS = 64

_RESTART_SECONDS = 30  # How long a server that was just restarted may take to listen.

logger = logging.getLogger(__name__)


class Tunnel(NamedTuple):
    """Whoever carries the non-blocking `stream` tells of the bytes that go each way."""

    stream: socket.socket
    note_inward: Callable[[], None]
    note_outward: Callable[[], None]


class Tunnels:
    def __init__(self, registry: Registry, lifecycle: Lifecycle, keeper: Keeper, fleet: Fleet) -> None:
        self._registry = registry
        self._lifecycle = lifecycle
        self._keeper = keeper
        self._fleet = fleet
        self._all, self._public, self._by_address, self._ssh = Slots(), Slots(), Slots(), Slots()

    @contextlib.asynccontextmanager
    async def open(
        self, entry: Entry, port: int, spare: socket.socket | None = None, stranger: str | None = None
    ) -> AsyncIterator[Tunnel]:
        """A `spare` is an earlier stream to that port, to use in place of a new one.

        `stranger` is the address of a visitor who has shown no key.
        """
        refusal = f"The sandbox's ports have {MAX_CONNECTIONS} connections, and take no more."
        with (
            spare or contextlib.nullcontext(),
            contextlib.nullcontext() if stranger is None else self._as_stranger(entry.id, stranger),
            self._all.taken(entry.id, MAX_CONNECTIONS, refusal),
        ):
            self._registry.note_use(entry)
            with spare if spare and _is_awake(entry) else await self.connect(entry, port) as stream:
                yield Tunnel(stream, lambda: self._note_use(entry), lambda: self._keeper.note_work(entry))

    def counting_ssh(self, sandbox_id: str) -> contextlib.AbstractContextManager[None]:
        refusal = f"The sandbox has {MAX_SSH_CONNECTIONS} SSH connections, and takes no more."
        return self._ssh.taken(sandbox_id, MAX_SSH_CONNECTIONS, refusal)

    async def connect(self, entry: Entry, port: int) -> socket.socket:
        self._registry.note_use(entry)
        await self._fleet.of(entry.record).until_online()
        if not _is_awake(entry) and (
            error := await asyncio.shield(self._lifecycle.in_background(self._wake(entry)))
        ):
            raise error
        while True:
            try:
                with GuestCall(self._fleet.connect(entry.id)) as call:
                    await call.begin("tunnel", {"port": port})
                    return await call.take_stream()
            except (GuestGoneError, OSError):
                raise SandboxNotRunningError("The sandbox did not take the connection.") from None
            except NotFoundError:
                record = entry.record
                restarting = (record.has_restarts or record.services) and record.generation > 1
                if not restarting or time.monotonic() - entry.started_at > _RESTART_SECONDS:
                    raise
            await asyncio.sleep(0.02)

    @contextlib.contextmanager
    def _as_stranger(self, sandbox_id: str, address: str) -> Iterator[None]:
        """One address cannot take all that the public has either."""
        share = MAX_FOR_ADDRESS_WHEN_CROWDED if self._public.held(sandbox_id) >= CROWDED else CROWDED
        refusal = "The sandbox's public ports have too many connections."
        with (
            self._by_address.taken((sandbox_id, address), share, refusal),
            self._public.taken(sandbox_id, MAX_PUBLIC, refusal),
        ):
            yield

    def _note_use(self, entry: Entry) -> None:
        self._registry.note_use(entry)
        if state_of(entry.record) == FROZEN:
            self._lifecycle.in_background(self._wake(entry))

    async def _wake(self, entry: Entry) -> CrannogError | None:
        """It gives its error back, since whoever caused it may have left."""
        try:
            await self._lifecycle.wake(entry)
        except CrannogError as error:
            logger.warning("Traffic could not wake %s: %s", entry.id, error)
            return error
        return None


def _is_awake(entry: Entry) -> bool:
    return state_of(entry.record) == RUNNING and not entry.lock.locked()
