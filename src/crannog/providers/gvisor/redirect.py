"""The guest's part in the network. gVisor has only a loopback, on which every address is local.

Its own iptables hands TCP and DNS to the guest, which carries them through the door. So nothing in here can
send a packet, and a checkpoint meets no connection that leaves the sandbox.

A restored kernel has only 127.0.0.0/8 until the guest runs again, and fails if it meets a socket with another
address, even a closed one in TIME_WAIT. So names get addresses from that range, which the guest translates.
"""

from __future__ import annotations

import _socket
import contextlib
import os
import re
import struct
import time

from crannog.guest.loop import READ, Loop
from crannog.guest.tunnel import Tunnel, reset
from crannog.model.addresses import GATEWAY_PORT, SANDBOX_ADDRESS
from crannog.providers.gvisor.door import DIAL, ENDPOINT, LOOK_UP, Door
from crannog.providers.native.netlink import make_every_address_local

IPT_SO_SET_REPLACE, SO_ORIGINAL_DST = 64, 80
NF_NAT_RANGE_PROTO_SPECIFIED = 2

_NAT_HOOKS = 0b11011
_ENTRY = "4x4s4x4s64xH2xIHH20x"  # struct ipt_entry, with only a destination and a protocol.
_MAX_QUERY = 4096
_TIME_WAIT_SECONDS = 61
# 198.18.0.0/15, as the gateway has it, and 127.198.0.0/15, as workloads do.
_INWARD = {b"\xc6\x12": b"\x7f\xc6", b"\xc6\x13": b"\x7f\xc7"}
_OUTWARD = {inner: outer for outer, inner in _INWARD.items()}
_ADDRESS_RECORD = re.compile(rb"(?<=\0\x01\0\x01....\0\x04)\xc6[\x12\x13]", re.DOTALL)


def inward(address: str) -> str:
    packed = _socket.inet_aton(address)
    return _socket.inet_ntoa(_INWARD.get(packed[:2], packed[:2]) + packed[2:])


def _part(name: bytes, data: bytes) -> bytes:
    data += bytes(-len(data) % 8)
    return struct.pack("H29sx", 32 + len(data), name) + data


def _rule(
    target: bytes, address: str = "0.0.0.0", bits: int = 0, protocol: int = 0, match: bytes = b""
) -> bytes:
    mask, offset = (-1 << 32 - bits & 0xFFFFFFFF).to_bytes(4), struct.calcsize(_ENTRY) + len(match)
    head = struct.pack(_ENTRY, _socket.inet_aton(address), mask, protocol, 0, offset, offset + len(target))
    return head + match + target


def _nat_table() -> bytes:
    """The rule of a native sandbox: all but its own addresses, with TCP or to UDP port 53, is redirected."""
    accept = _part(b"", struct.pack("i", -2))
    ports = struct.pack("!2H", GATEWAY_PORT, GATEWAY_PORT)
    redirect = _part(b"REDIRECT", struct.pack("II8x", 1, NF_NAT_RANGE_PROTO_SPECIFIED) + ports)
    to_dns = _part(b"udp", struct.pack("4Hxx", 0, 0xFFFF, 53, 53))
    policy = _rule(accept)
    output = [
        _rule(redirect, "127.198.0.0", 15, _socket.IPPROTO_TCP),
        _rule(accept, "127.0.0.0", 8),
        _rule(accept, SANDBOX_ADDRESS, 32),
        _rule(redirect, protocol=_socket.IPPROTO_TCP),
        _rule(redirect, protocol=_socket.IPPROTO_UDP, match=to_dns),
    ]
    rules = [policy, policy, *output, policy, policy, _rule(_part(b"ERROR", b"ERROR".ljust(30, b"\0")))]
    size, after = len(policy), 2 * len(policy) + sum(map(len, output))
    entries, underflows = (0, size, 0, 2 * size, after + size), (0, size, 0, after, after + size)
    body = b"".join(rules)
    return struct.pack("32s13I12x", b"nat", _NAT_HOOKS, len(rules), len(body), *entries, *underflows) + body


class Redirect:
    def __init__(self, loop: Loop, door: Door) -> None:
        self._loop = loop
        self._door = door
        self._dialling: list[tuple[_socket.socket, bool]] = []
        self._tunnels: set[Tunnel] = set()
        self._bare_closed_at: float | None = None
        self._listener = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM | _socket.SOCK_NONBLOCK)
        self._lookups = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM | _socket.SOCK_NONBLOCK)
        for socket in (self._listener, self._lookups):
            socket.bind((b"127.0.0.1", GATEWAY_PORT))
        self._listener.listen(1024)
        loop.accept(self._listener, self._accept)
        loop.watch(self._lookups.fileno(), READ, self._pass_query)

    def install(self) -> None:
        """A checkpoint may keep neither the address nor the table."""
        with contextlib.suppress(FileExistsError):
            make_every_address_local()
        control = _socket.socket(_socket.AF_INET, _socket.SOCK_RAW, _socket.IPPROTO_ICMP)
        control.setsockopt(_socket.IPPROTO_IP, IPT_SO_SET_REPLACE, _nat_table())
        control.close()

    @property
    def is_waiting(self) -> bool:
        return bool(self._dialling)

    def lingering(self) -> str | None:
        """Says so if a connection to a bare address may still be in TIME_WAIT, which nothing lists."""
        if (
            self._bare_closed_at is None
            or (past := time.monotonic() - self._bare_closed_at) > _TIME_WAIT_SECONDS
        ):
            return None
        return (
            f"a connection to a bare IP address lingers for another {_TIME_WAIT_SECONDS - int(past)} seconds"
        )

    def reset_all(self) -> None:
        while self._tunnels:
            self._tunnels.pop().reset()

    def connect(self, _content: bytes, descriptor: int) -> None:
        client, is_bare = self._dialling.pop(0)
        if descriptor < 0:
            reset(client)
            return
        os.set_blocking(descriptor, False)
        stream = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)

        def on_close(tunnel: Tunnel) -> None:
            self._tunnels.discard(tunnel)
            if is_bare:
                self._bare_closed_at = time.monotonic()

        if (tunnel := Tunnel(self._loop, client, stream, on_close)).is_open:
            self._tunnels.add(tunnel)

    def answer(self, content: bytes, _descriptor: int) -> None:
        address, port = ENDPOINT.unpack_from(content)
        answer = _ADDRESS_RECORD.sub(lambda found: _INWARD[found[0]], content[ENDPOINT.size :])
        with contextlib.suppress(OSError):
            self._lookups.sendto(answer, (_socket.inet_ntoa(address).encode(), port))

    def _accept(self, descriptor: int) -> None:
        client = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, descriptor)
        try:
            client.setblocking(False)
            client.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            original = client.getsockopt(_socket.IPPROTO_IP, SO_ORIGINAL_DST, 16)
        except OSError:
            client.close()
            return
        port, network, host = original[2:4], original[4:6], original[6:8]
        self._dialling.append((client, network not in _OUTWARD))
        self._door.send(DIAL + _OUTWARD.get(network, network) + host + port)

    def _pass_query(self, _events: int) -> None:
        with contextlib.suppress(OSError):
            query, (address, port) = self._lookups.recvfrom(_MAX_QUERY)
            if not self._door.is_crowded:
                self._door.send(LOOK_UP + ENDPOINT.pack(_socket.inet_aton(address), port) + query)
