"""One sandbox's way out. A provider's intake hands it DNS queries, and streams with their destination."""

import asyncio
import contextlib
import functools
import logging
import socket
import traceback
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import NamedTuple

from crannog.gateway import limits
from crannog.gateway.access import Access
from crannog.gateway.address_book import SYNTHETIC, AddressBook
from crannog.gateway.answers import MAX_QUERY_BYTES, answer
from crannog.gateway.events import event_of
from crannog.gateway.names import Host
from crannog.gateway.opening import Opener
from crannog.gateway.passage import Passage
from crannog.gateway.refusal import Refusal
from crannog.gateway.streams import prepare, receive_exactly, reset_on_close
from crannog.gateway.upstream import Upstream
from crannog.model.network import NetworkEvent
from crannog.model.tasks import cancel_all

_DNS_PORT = 53

log = logging.getLogger(__name__)


class Shared(NamedTuple):
    """What serves every sandbox."""

    upstream: Upstream
    opener: Opener
    budget: limits.ConnectionBudget


class Egress:
    def __init__(
        self,
        access: Access,
        state_dir: str,
        record: Callable[[NetworkEvent], None],
        shared: Shared,
        first_serial: int = 0,
    ) -> None:
        self._first_serial = first_serial
        self.query_pace = limits.Pace(limits.QUERIES_PER_SECOND)
        self._access = access
        self._state_dir = state_dir
        self._record = record
        self._shared = shared
        self._lookup_turn = asyncio.Semaphore(limits.CONCURRENT_LOOKUPS)
        self._connections: dict[asyncio.Task[None], Passage] = {}

    @functools.cached_property
    def _book(self) -> AddressBook:
        return AddressBook(self._state_dir, self._first_serial)

    def answer_query(self, query: bytes) -> bytes | None:
        return answer(query, lambda name: not self._access.policy.judge_host(name, None), self._address_of)

    def open(self, address: IPv4Address, port: int, stream: socket.socket) -> None:
        """Takes over a connected stream socket, of any family, that the sandbox aimed at this address."""
        host = self._book.name_of(address) or address
        passage = Passage(self._access, host, port, stream, functools.partial(self._report, host, port))
        if not self._shared.budget.take(len(self._connections)):
            with stream:
                _refuse(passage, Refusal("too-many-connections"))
            return
        connection = asyncio.create_task(self._serve(passage))
        self._connections[connection] = passage
        # Not a `finally` in the task: one that is cancelled before its first step runs no code.
        connection.add_done_callback(self._finish)

    def revise(self, access: Access) -> None:
        """Cuts the connections that may not go on."""
        self._access.policy, self._access.credentials = access.policy, access.credentials
        for connection, passage in self._connections.items():
            if passage.port != _DNS_PORT and (verdict := passage.review()) is not True:
                _refuse(passage, verdict or None)
                connection.cancel()

    async def close(self) -> None:
        await cancel_all(self._connections)

    def _address_of(self, name: str) -> IPv4Address | None:
        if refusal := self._access.policy.judge_host(name, None):
            self._report(name, None, refusal)
            return None
        return self._book.address_of(name)

    async def _serve(self, passage: Passage) -> None:
        host, port, policy = passage.host, passage.port, self._access.policy
        try:
            prepare(passage.client)
            if port == _DNS_PORT:
                with contextlib.suppress(ConnectionResetError):  # It has no more questions.
                    await self._serve_dns(passage.client)
                return
            if not isinstance(host, str) and host in SYNTHETIC:
                raise Refusal("unknown-address")
            server, passage.addresses = await self._shared.upstream.connect(
                policy, host, port, self._lookup_turn
            )
            with server:
                if policy is not self._access.policy:  # It changed while the server was dialled.
                    passage.judge()
                self._record(event_of(host, port, None, policy.allowing(host, port)))
                await passage.carry(server, self._shared.opener)
        except Refusal as refusal:
            _refuse(passage, refusal)
        except OSError:  # One side hung up, and the other must not take that for the end of the data.
            reset_on_close(passage.client)

    def _report(self, host: Host, port: int | None, refusal: Refusal) -> None:
        self._record(event_of(host, port, refusal))

    def _finish(self, connection: asyncio.Task[None]) -> None:
        self._connections.pop(connection).client.close()
        self._shared.budget.give_back()
        if not connection.cancelled() and (error := connection.exception()):
            # Its message is left out, since it may quote a header that holds a secret.
            place = "".join(traceback.format_tb(error.__traceback__))
            log.error("A connection failed with %s. Traceback:\n%s", type(error).__name__, place)

    async def _serve_dns(self, stream: socket.socket) -> None:
        while (size := int.from_bytes(await receive_exactly(stream, 2))) <= MAX_QUERY_BYTES:
            await asyncio.sleep(self.query_pace.spend())
            reply = self.answer_query(await receive_exactly(stream, size))
            if reply is None:
                return
            await asyncio.get_running_loop().sock_sendall(stream, len(reply).to_bytes(2) + reply)


def _refuse(passage: Passage, refusal: Refusal | None) -> None:
    if refusal:
        passage.report(refusal)
    reset_on_close(passage.client)
