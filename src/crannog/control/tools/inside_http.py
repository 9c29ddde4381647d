"""HTTP from inside a sandbox. Its guest makes each connection, so the gateway judges, logs and signs it."""

import asyncio
import contextlib
import functools
import socket
import ssl
from collections.abc import AsyncIterator

import h11

from crannog.control.guests.guests import Guests
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry
from crannog.control.tools.mcp_rules import Address
from crannog.gateway.channels import Channel, TlsChannel
from crannog.gateway.http_parser import http_parser
from crannog.gateway.streams import receive_exactly
from crannog.images.fittings import RUNTIME_DIRECTORY
from crannog.model import wire
from crannog.model.addresses import RESOLVER_ADDRESS
from crannog.model.errors import NotFoundError, TooLargeError

_DNS_PORT = 53
_MAX_ROOTS = 4 << 20
_IDLE_SECONDS = 4  # Many servers close after 5, and a request that crosses with that cannot be sent again.
_DRAIN_SECONDS = 0.05


class Exchange:
    """One connection. Its methods raise OSError."""

    def __init__(self, stream: socket.socket, channel: Channel) -> None:
        self.stream = stream
        self._channel = channel
        self._parser = http_parser(h11.CLIENT)

    async def begin(self, request: h11.Request, body: bytes) -> h11.Response:
        events = request, h11.Data(body), h11.EndOfMessage()
        await self._channel.send(b"".join(self._parser.send(event) or b"" for event in events))
        while not isinstance(event := await self._next(), h11.Response):
            pass
        return event

    async def read(self) -> bytes:
        """A piece of the body, or nothing at its end."""
        is_coming = self._parser.their_state is h11.SEND_BODY
        return bytes(event.data) if is_coming and isinstance(event := await self._next(), h11.Data) else b""

    async def make_reusable(self) -> bool:
        with contextlib.suppress(OSError, h11.LocalProtocolError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while await self.read():
                    pass
            self._parser.start_next_cycle()
            return True
        return False

    def is_quiet(self) -> bool:
        try:
            self.stream.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    async def _next(self) -> object:
        await asyncio.sleep(0)  # One read can hold thousands of tiny pieces.
        try:
            while (event := self._parser.next_event()) is h11.NEED_DATA:
                self._parser.receive_data(await self._channel.receive())
        except h11.RemoteProtocolError:
            raise ConnectionError("its reply is cut short, or is not HTTP") from None
        if event is h11.PAUSED or isinstance(event, h11.ConnectionClosed):
            raise ConnectionError("the connection closed")
        return event


class InsideHttp:
    """To one host and port, with one connection kept between requests."""

    def __init__(self, address: Address, entry: Entry, guests: Guests) -> None:
        self._address, self._entry, self._guests = address, entry, guests
        self._owner = Principal(entry.record.workspace, entry.record.owner)
        self._context: ssl.SSLContext | None = None
        self._idle: tuple[Exchange, asyncio.TimerHandle] | None = None

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Exchange]:
        exchange = self._take_idle() or await self._connect()
        is_kept = False
        try:
            try:
                yield exchange
            except GeneratorExit:  # The caller has all that it wants.
                is_kept = await exchange.make_reusable()
                raise
            is_kept = await exchange.make_reusable()
        finally:
            if is_kept:
                self._close_idle()
                self._idle = exchange, asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_idle)
            else:
                exchange.stream.close()

    def _take_idle(self) -> Exchange | None:
        if not self._idle:
            return None
        (exchange, timer), self._idle = self._idle, None
        timer.cancel()
        if exchange.is_quiet():
            return exchange
        exchange.stream.close()
        return None

    def _close_idle(self) -> None:
        if exchange := self._take_idle():
            exchange.stream.close()

    async def _connect(self) -> Exchange:
        address = self._address
        if address.is_tls and not self._context:
            self._context = await asyncio.to_thread(_trusting, await self._roots())
        if address.is_in_sandbox:
            stream = await self._open("tunnel", port=address.port)
        else:
            number = await self._look_up(address.host) if isinstance(address.host, str) else str(address.host)
            stream = await self._open("dial", address=number, port=address.port)
        if not self._context:
            return Exchange(stream, Channel(stream))
        try:
            await (channel := TlsChannel(stream, self._context, name=str(address.host))).shake_hands()
        except BaseException:
            stream.close()
            raise
        return Exchange(stream, channel)

    async def _look_up(self, name: str) -> str:
        import dns.exception  # Here, since few daemons need it and all would wait for it.
        import dns.message

        with await self._open("dial", address=RESOLVER_ADDRESS, port=_DNS_PORT) as stream:
            await Channel(stream).send(dns.message.make_query(name, "A").to_wire(prepend_length=True))
            reply = await receive_exactly(stream, int.from_bytes(await receive_exactly(stream, 2)))
        with contextlib.suppress(dns.exception.DNSException, IndexError, AttributeError):
            return str(dns.message.from_wire(reply).answer[0][0].address)
        raise ConnectionError("the sandbox's network policy does not allow that name")

    async def _open(self, operation: str, **arguments: object) -> socket.socket:
        try:
            stream = await self._guests.open(self._owner, self._entry.id, operation, arguments)
        except NotFoundError:
            raise ConnectionError("the connection was refused") from None
        stream.setblocking(False)
        return stream

    async def _roots(self) -> bytes:
        """Those that its own programs trust. A sandbox that lied would deceive only its own calls."""
        roots, request = b"", {"path": f"{RUNTIME_DIRECTORY}/ca.pem"}
        async for frames in self._guests.stream(self._owner, self._entry.id, "read", request):
            roots += b"".join(data for kind, data in frames if kind == wire.DATA)
            if len(roots) > _MAX_ROOTS:
                raise TooLargeError(f"The sandbox trusts more than {_MAX_ROOTS >> 20} MiB of certificates.")
        return roots


@functools.lru_cache(maxsize=4)
def _trusting(roots: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["http/1.1"])
    context.load_verify_locations(cadata=roots.decode("ascii", "ignore") or " ")
    return context
