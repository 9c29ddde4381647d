"""Standing between a client and its server, as each one's peer."""

import asyncio
import contextlib
import functools
import socket
import ssl

from crannog.gateway.authority import Authority
from crannog.gateway.channels import Channel, TlsChannel
from crannog.gateway.names import Host
from crannog.gateway.refusal import Refusal

_HANDSHAKE_SECONDS = 30
_LINGER_SECONDS = 2


class Opener:
    """`roots` are those that the host trusts, as PEM."""

    def __init__(self, authority: bytes, roots: bytes) -> None:
        self._authority = Authority(authority)
        self._roots = roots

    @functools.cached_property
    def _to_servers(self) -> ssl.SSLContext:
        context = _for_http(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A company may hand out only an intermediate.
        if self._roots:
            context.load_verify_locations(cadata=self._roots.decode())
        return context

    async def open_tls(
        self, host: Host, client: socket.socket, hello: bytes, server: socket.socket
    ) -> tuple[Channel, Channel | Refusal]:
        """The client's end is whole even if the server's is not, so that it can be told why."""
        front = TlsChannel(client, _for_http(self._authority.context_for(host)), hello)
        back = TlsChannel(server, self._to_servers, name=str(host))
        of_server, of_client = await asyncio.gather(_failure_of(back), _failure_of(front))
        if of_client:
            raise Refusal("client-handshake", f"the client did not finish TLS with the gateway: {of_client}")
        if of_server:
            return front, Refusal("bad-certificate", f"the server could not be verified: {of_server}")
        return front, back


async def take_leave(client: Channel, last_words: bytes = b"") -> None:
    """Closing with a request still unread would reset the connection, and the answer could be lost."""
    with contextlib.suppress(OSError):
        await client.send(last_words)
        await client.end()
        async with asyncio.timeout(_LINGER_SECONDS):
            while await client.receive():
                pass


def _for_http(context: ssl.SSLContext) -> ssl.SSLContext:
    context.set_alpn_protocols(["http/1.1"])
    context.options |= ssl.OP_NO_RENEGOTIATION
    return context


async def _failure_of(channel: TlsChannel) -> str | None:
    try:
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            await channel.shake_hands()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message
    except OSError as error:
        return getattr(error, "reason", None) or error.strerror or str(error) or "timed out"
    return None
