"""One sandbox's way out. A provider's intake hands it DNS queries, and streams with their destination."""

import asyncio
import functools
import logging
import socket
from ipaddress import IPv4Address

from crannog.gateway import limits
from crannog.gateway.address_book import SYNTHETIC, AddressBook
from crannog.gateway.answers import MAX_QUERY_BYTES, answer
from crannog.gateway.denials import DenialLog, Refusal
from crannog.gateway.greeting import MAX_GREETING_BYTES, Incomplete, claimed_host, must_name_host
from crannog.gateway.names import Host
from crannog.gateway.policy import Policy
from crannog.gateway.relay import relay
from crannog.gateway.streams import prepare, receive, receive_exactly, reset_on_close
from crannog.gateway.upstream import Upstream

_DNS_PORT = 53

log = logging.getLogger(__name__)


class Egress:
    def __init__(
        self,
        policy: Policy,
        state_dir: str,
        denials: DenialLog,
        upstream: Upstream,
        budget: limits.ConnectionBudget,
    ) -> None:
        self.denials = denials
        self.query_pace = limits.Pace(limits.QUERIES_PER_SECOND)
        self._policy = policy
        self._state_dir = state_dir
        self._upstream = upstream
        self._budget = budget
        self._lookup_turn = asyncio.Semaphore(limits.CONCURRENT_LOOKUPS)
        self._connections: dict[asyncio.Task[None], socket.socket] = {}

    @functools.cached_property
    def _book(self) -> AddressBook:
        return AddressBook(self._state_dir)

    def answer_query(self, query: bytes) -> bytes | None:
        return answer(query, lambda name: not self._policy.judge_host(name, None), self._address_of)

    def open(self, address: IPv4Address, port: int, stream: socket.socket) -> None:
        """Takes over a connected stream socket, of any family, that the sandbox aimed at this address."""
        host = self._book.name_of(address) or address
        if not self._budget.take(len(self._connections)):
            with stream:
                self._refuse(host, port, stream, Refusal("too-many-connections"))
            return
        connection = asyncio.create_task(self._serve(host, port, stream))
        self._connections[connection] = stream
        # Not a `finally` in the task: one that is cancelled before its first step runs no code.
        connection.add_done_callback(self._finish)

    async def close(self) -> None:
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _address_of(self, name: str) -> IPv4Address | None:
        if refusal := self._policy.judge_host(name, None):
            self.denials.record(name, None, refusal)
            return None
        return self._book.address_of(name)

    async def _serve(self, host: Host, port: int, stream: socket.socket) -> None:
        try:
            prepare(stream)
            if port == _DNS_PORT:
                await self._serve_dns(stream)
            elif not isinstance(host, str) and host in SYNTHETIC:
                raise Refusal("unknown-address")
            else:
                with await self._upstream.connect(self._policy, host, port, self._lookup_turn) as server:
                    await relay(stream, server, lambda: self._vetted_greeting(host, port, stream))
        except Refusal as refusal:
            self._refuse(host, port, stream, refusal)
        except OSError:
            pass  # One side hung up.

    def _refuse(self, host: Host, port: int, stream: socket.socket, refusal: Refusal) -> None:
        self.denials.record(host, port, refusal)
        reset_on_close(stream)

    def _finish(self, connection: asyncio.Task[None]) -> None:
        self._connections.pop(connection).close()
        self._budget.give_back()
        if not connection.cancelled() and (error := connection.exception()):
            log.error("A connection failed unexpectedly", exc_info=error)

    async def _serve_dns(self, stream: socket.socket) -> None:
        while (size := int.from_bytes(await receive_exactly(stream, 2))) <= MAX_QUERY_BYTES:
            await asyncio.sleep(self.query_pace.spend())
            reply = self.answer_query(await receive_exactly(stream, size))
            if reply is None:
                return
            await asyncio.get_running_loop().sock_sendall(stream, len(reply).to_bytes(2) + reply)

    async def _vetted_greeting(self, host: Host, port: int, stream: socket.socket) -> bytes:
        greeting = b""
        while chunk := await receive(stream, MAX_GREETING_BYTES):
            greeting += chunk
            try:
                claimed = claimed_host(greeting, port)
            except Incomplete:
                continue
            except ValueError as error:
                raise Refusal("name-mismatch", str(error)) from None
            if refusal := self._policy.judge_claim(host, port, claimed, must_name_host(greeting, port)):
                raise refusal
            return greeting
        if greeting:
            raise Refusal("name-mismatch", "the request ended before it named a host")
        return b""
