"""Connecting to a server: look the name up, check each address, and dial only one that passed."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator, Sequence

from crannog.gateway.names import Address, Host
from crannog.gateway.policy import Policy
from crannog.gateway.proxy import Proxy, ProxySettings
from crannog.gateway.ranges import spellings
from crannog.gateway.refusal import Refusal
from crannog.gateway.resolver import Resolver, family_of, is_own_address
from crannog.gateway.streams import prepare

_CONNECT_SECONDS = 30
_CONNECT_SECONDS_WITH_ALTERNATIVE = 4


class Upstream:
    def __init__(self, resolver: Resolver, proxies: ProxySettings) -> None:
        self._resolver = resolver
        self._proxies = proxies

    async def connect(
        self, policy: Policy, host: Host, port: int, turn: asyncio.Semaphore
    ) -> tuple[socket.socket, list[Address]]:
        """Also the addresses that the server may be at. Raises Refusal, whether for policy or network."""
        addresses = await self.vet(policy, host, port, turn)
        with _as_refusal():
            proxy = self._proxies.proxy_for(host, port)
            # The proxy's loopback is not this host's.
            if proxy is None or any(address.is_loopback for address in addresses):
                stream, address = await _dial_any(addresses, port)
                return stream, [address]
            if self._goes_by_name(policy, host, port):
                return await self._tunnel(proxy, host, port, turn), addresses
            return await self._tunnel(proxy, addresses[0], port, turn), addresses[:1]

    async def vet(self, policy: Policy, host: Host, port: int, turn: asyncio.Semaphore) -> list[Address]:
        """All but dialling: the addresses that pass. There are none if only a proxy knows the name."""
        if refusal := policy.judge_host(host, port):
            raise refusal
        with _as_refusal():
            try:
                return permitted_among(policy, host, port, await self._addresses_of(host, turn))
            except socket.gaierror:
                if not self._goes_by_name(policy, host, port):
                    raise
                return []

    def _goes_by_name(self, policy: Policy, host: Host, port: int) -> bool:
        # Company proxies filter by name, and are often alone in resolving one. But their answer cannot be
        # checked, so they get only names that the operator chose; otherwise they get the checked address.
        has_proxy = self._proxies.proxy_for(host, port) is not None
        return has_proxy and policy.lists_by_name(host, port) and host not in self._resolver.fixed

    async def _tunnel(self, proxy: Proxy, host: Host, port: int, turn: asyncio.Semaphore) -> socket.socket:
        try:
            stream, _ = await _dial_any(await self._addresses_of(proxy.host, turn), proxy.port)
        except OSError as error:
            raise ConnectionError(f"the upstream proxy cannot be reached: {_cause(error)}") from None
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await proxy.open_tunnel(stream, host, port)
        except BaseException:
            stream.close()
            raise
        return stream

    async def _addresses_of(self, host: Host, turn: asyncio.Semaphore) -> Sequence[Address]:
        return await self._resolver.resolve(host, turn) if isinstance(host, str) else (host,)


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refusal("unreachable", _cause(error)) from None


def _cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return f"the name has no address: {error.strerror}"
    return os.strerror(error.errno) if error.errno else str(error) or "timed out"


def permitted_among(policy: Policy, host: Host, port: int, addresses: Sequence[Address]) -> list[Address]:
    """Never empty: if no address passes, the first one's refusal is raised."""
    own = [form for address in addresses for form in spellings(address) if is_own_address(form)]
    verdicts = {address: policy.judge_address(host, port, address, own) for address in addresses}
    permitted = [address for address, refusal in verdicts.items() if refusal is None]
    if not permitted:
        raise next(filter(None, verdicts.values()))
    return permitted


async def _dial_any(addresses: Sequence[Address], port: int) -> tuple[socket.socket, Address]:
    for address in addresses[:-1]:
        try:
            return await _dial(address, port, _CONNECT_SECONDS_WITH_ALTERNATIVE), address
        except OSError:
            continue
    return await _dial(addresses[-1], port, _CONNECT_SECONDS), addresses[-1]


async def _dial(address: Address, port: int, timeout: float) -> socket.socket:
    stream = socket.socket(family_of(address), socket.SOCK_STREAM)
    try:
        prepare(stream)
        async with asyncio.timeout(timeout):
            await asyncio.get_running_loop().sock_connect(stream, (str(address), port))
    except BaseException:
        stream.close()
        raise
    return stream
