"""The streams between a server and a pod's warden: TLS in which each end has pinned the other.

The server opens them all, and its first byte says what for.
"""

import asyncio
import contextlib
import socket
import ssl
from typing import NamedTuple, Self

from crannog.gateway.channels import Channel, TlsChannel, load_identity
from crannog.gateway.streams import prepare, reset_on_close
from crannog.model.tasks import cancel_all

GUEST = b"g"
JOB = b"j"  # The warden's own work on the sandbox's files.
LOOKUPS = b"l"  # DNS queries and answers, each after its size. It replaces any earlier gateway.
EGRESS = b"e"  # It waits for a connection of the workload's, and then begins with where that was aimed.
NOTICE = b"n"  # The warden answers once the kubelet has begun to end the pod.
END = b"x"  # The pod's files are no longer wanted, so it need not wait out its grace period.

HANDSHAKE_SECONDS = 10


class PodAddress(NamedTuple):
    """`certificate` is the pod's, and `identity` the server's with its key. Both are PEM."""

    host: str
    port: int
    certificate: str
    identity: bytes


def pinning(protocol: ssl._SSLMethod, identity: bytes, peer: str) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3  # It lets one direction end before the other.
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=peer)
    load_identity(context, identity)
    if protocol == ssl.PROTOCOL_TLS_SERVER:
        context.num_tickets = 0
    return context


class PodStream(TlsChannel):
    def __init__(self, stream: socket.socket, context: ssl.SSLContext, name: str | None = None) -> None:
        super().__init__(stream, context, name=name)
        self.socket = stream
        self._surplus = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    async def receive(self) -> bytes:
        surplus, self._surplus = self._surplus, b""
        return surplus or await super().receive()

    async def take(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (piece := await self.receive()):
                raise ConnectionResetError("the connection closed early")
            data += piece
        self._surplus = data[size:] + self._surplus
        return data[:size]

    async def take_sized(self) -> bytes:
        return await self.take(int.from_bytes(await self.take(2)))

    async def send_sized(self, data: bytes) -> None:
        await self.send(len(data).to_bytes(2) + data)

    async def splice(self, plain: socket.socket) -> None:
        """Until both directions have ended. A failure on either side resets the other."""
        directions = [
            asyncio.create_task(_pump(source, sink))
            for source, sink in ((self, Channel(plain)), (Channel(plain), self))
        ]
        try:
            await asyncio.gather(*directions)
        except (OSError, asyncio.CancelledError) as error:
            if plain.family != socket.AF_UNIX:  # The guest's frames tell whether anything was cut.
                reset_on_close(plain)
                reset_on_close(self.socket)
            # They must let go of the descriptors before those are closed and reused.
            await cancel_all(directions)
            if isinstance(error, asyncio.CancelledError):
                raise


class Dialler:
    def __init__(self, address: PodAddress) -> None:
        self._place = address.host, address.port
        self._context = pinning(ssl.PROTOCOL_TLS_CLIENT, address.identity, address.certificate)

    async def dial(self, purpose: bytes = b"") -> PodStream:
        with contextlib.ExitStack() as on_failure:
            stream = on_failure.enter_context(PodStream(socket.socket(), self._context, "pod"))
            prepare(stream.socket)
            async with asyncio.timeout(HANDSHAKE_SECONDS):
                await asyncio.get_running_loop().sock_connect(stream.socket, self._place)
                await stream.shake_hands()
                await stream.send(purpose)
            on_failure.pop_all()
        return stream


async def _pump(source: Channel, sink: Channel) -> None:
    while data := await source.receive():
        try:
            await sink.send(data)
        except OSError:  # The other direction still has the peer's last words to deliver.
            return
    await sink.end()
