"""Serves SSH on a WebSocket that the API has already authorised.

Left to itself, asyncssh would serve files, agents, X11 and sockets of the host. So every channel
gets a session of this package's own, and what has no handler here is refused.
"""

import asyncio
import contextlib
import functools
import logging
import socket
from collections.abc import Awaitable
from typing import Any

import asyncssh

from crannog.api.calls.route import Call
from crannog.api.calls.sockets import bridge
from crannog.api.ssh_server.forwarding import Forwarding
from crannog.api.ssh_server.session import Session
from crannog.api.ssh_server.visit import Visit
from crannog.model.ssh import CIPHER, KEY_EXCHANGE

MAX_SESSIONS = 64

_MAX_VARIABLE_BYTES = 128 * 1024
_BYTES_FOR_EACH_VARIABLE = 128
_SOCKET_BUFFER = 1 << 20
_MAX_PACKET = 1 << 17

logging.getLogger("asyncssh").setLevel(logging.WARNING)  # It would log commands and variables.


class _Server(asyncssh.SSHServer):
    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._forwarding = Forwarding(self._visit, conn)
        self._visit.unsent_bytes = lambda: conn._transport.get_write_buffer_size() if conn._transport else 0

    def begin_auth(self, username: str) -> bool:
        self._visit.login = username
        return False  # The API's key was the proof.

    def session_requested(self) -> "tuple[asyncssh.SSHServerChannel[bytes], Session]":
        channel = self._connection.create_server_channel(encoding=None)
        _bound_variables(channel)
        return channel, Session(self._visit)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Awaitable[asyncssh.SSHTCPSession[bytes]]:
        return self._forwarding.connect(dest_host, dest_port)

    def server_requested(self, listen_host: str, listen_port: int) -> Awaitable[asyncssh.SSHListener | bool]:
        return self._forwarding.listen(listen_host, listen_port)


def _bound_variables(channel: Any) -> None:
    """asyncssh keeps every variable that is sent before a session starts, and has no limit for them."""
    accept, room = channel._process_env_request, _MAX_VARIABLE_BYTES

    def accept_within_room(packet: Any) -> bool:
        nonlocal room
        room -= len(packet.get_remaining_payload()) + _BYTES_FOR_EACH_VARIABLE
        return room >= 0 and bool(accept(packet))

    channel._process_env_request = accept_within_room


async def serve(call: Call) -> None:
    """The stream opens with a line that holds the host key. SSH allows lines before its own first."""
    visit = Visit(call)
    outer, inner = socket.socketpair()
    for end in (outer, inner):
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
    inner.send(_host_key().export_public_key().strip() + b"\r\n")
    visit.run(_speak(visit, inner))
    try:
        with outer:
            await bridge(call.socket, outer)
    finally:
        await asyncio.shield(visit.end())


@functools.cache
def _host_key() -> asyncssh.SSHKey:
    """Clients learn it from the API at each connection, so it is never stored."""
    return asyncssh.generate_private_key("ssh-ed25519")


async def _speak(visit: Visit, stream: socket.socket) -> None:
    with contextlib.suppress(asyncssh.Error, OSError):
        connection = await asyncssh.run_server(
            stream,
            config=None,
            server_factory=lambda: _Server(visit),
            server_host_keys=[_host_key()],
            server_version="Crannog like OpenSSH",  # Clients choose the order of a link's paths by it.
            kex_algs=[KEY_EXCHANGE, f"{KEY_EXCHANGE}@libssh.org"],
            encryption_algs=[CIPHER, "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"],
            compression_algs=["none"],
            gss_host=None,
            agent_forwarding=False,
            x11_forwarding=False,
            line_editor=False,
            encoding=None,
            max_sessions=MAX_SESSIONS,
            max_pktsize=_MAX_PACKET,
        )
        try:
            await connection.wait_closed()
        finally:
            connection.abort()
