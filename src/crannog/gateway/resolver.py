"""Asking the host what an allowed name stands for, and whether an address is its own."""

import asyncio
import socket
import struct
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from crannog.gateway.names import Address, canonical_address

_THREADS = 64
_CACHED_NAMES = 4096
_CACHE_SECONDS = 10
_MAX_ADDRESSES = 8

NLM_F_REQUEST = 1
RTM_NEWROUTE = 24
RTM_GETROUTE = 26
RTA_DST = 1
RTN_LOCAL = 2
_NLMSGHDR = struct.Struct("=IHHII")
_RTMSG = struct.Struct("=8BI")


class Resolver:
    def __init__(self, fixed: Mapping[str, Sequence[str]]) -> None:
        self.fixed = {name: tuple(map(canonical_address, texts)) for name, texts in fixed.items()}
        self._threads = ThreadPoolExecutor(_THREADS, "resolver")
        self._cache: dict[str, tuple[float, tuple[Address, ...]]] = {}

    async def resolve(self, name: str, turn: asyncio.Semaphore) -> tuple[Address, ...]:
        """Raises OSError if the name has no address. `turn` bounds the threads that one sandbox holds."""
        if known := self._known(name):
            return known
        async with turn:
            if known := self._known(name):
                return known
            addresses = await asyncio.get_running_loop().run_in_executor(self._threads, _look_up, name)
        if len(self._cache) >= _CACHED_NAMES:
            self._cache.clear()
        self._cache[name] = (time.monotonic() + _CACHE_SECONDS, addresses)
        return addresses

    def _known(self, name: str) -> tuple[Address, ...]:
        expires_at, cached = self._cache.get(name, (0.0, ()))
        return self.fixed.get(name) or (cached if time.monotonic() < expires_at else ())


def _look_up(name: str) -> tuple[Address, ...]:
    results = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    addresses = dict.fromkeys(canonical_address(str(result[4][0])) for result in results)
    # IPv4 first: a host without it fails at once, whereas broken IPv6 tends to hang.
    by_version = ([address for address in addresses if address.version == version] for version in (4, 6))
    return tuple(address for family in by_version for address in family[: _MAX_ADDRESSES // 2])


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def is_own_address(address: Address) -> bool:
    """Asks the routing table, as `ip route get` does, so the answer follows changes. No packet is sent."""
    route = _RTMSG.pack(family_of(address), address.max_prefixlen, 0, 0, 0, 0, 0, 0, 0)
    route += struct.pack("=HH", 4 + len(address.packed), RTA_DST) + address.packed
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(_NLMSGHDR.pack(_NLMSGHDR.size + len(route), RTM_GETROUTE, NLM_F_REQUEST, 0, 0) + route)
        reply = kernel.recv(4096)
    # An address with no route is answered with an error.
    if _NLMSGHDR.unpack_from(reply)[1] != RTM_NEWROUTE:
        return False
    route_type: int = _RTMSG.unpack_from(reply, _NLMSGHDR.size)[7]
    return route_type == RTN_LOCAL
