"""Connecting to a server: look the name up, check each address, and dial only one that passed."""

import asyncio
import os
import socket
from collections.abc import Sequence

from crannog.gateway.denials import Refusal
from crannog.gateway.names import Address, Host
from crannog.gateway.policy import Policy
from crannog.gateway.proxy import Proxy, ProxySettings
from crannog.gateway.ranges import spellings
from crannog.gateway.resolver import Resolver, family_of, is_own_address
from crannog.gateway.streams import prepare

_CONNECT_SECONDS = 30
_CONNECT_SECONDS_WITH_ALTERNATIVE = 4


class Upstream:
    def __init__(self, resolver: Resolver, proxies: ProxySettings) -> None:
        self._resolver = resolver
        self._proxies = proxies

    async def connect(self, policy: Policy, host: Host, port: int, turn: asyncio.Semaphore) -> socket.socket:
        """Raises Refusal, whether the policy or the network is the cause."""
        if refusal := policy.judge_host(host, port):
            raise refusal
        try:
            return await self._connect(policy, host, port, turn)
        except OSError as error:
            raise Refusal("unreachable", _cause(error)) from None

    async def _connect(self, policy: Policy, host: Host, port: int, turn: asyncio.Semaphore) -> socket.socket:
        proxy = self._proxies.proxy_for(host, port)
        # Company proxies filter by name, and are often alone in resolving one. But their answer cannot be
        # checked, so they get only names that the operator chose; otherwise they get the checked address.
        by_name = proxy is not None and policy.lists_by_name(host, port) and host not in self._resolver.fixed
        try:
            addresses = _permitted(policy, host, port, await self._addresses_of(host, turn))
        except socket.gaierror:
            if not by_name:
                raise
            addresses = []
        # The proxy's loopback is not this host's.
        if proxy is None or any(address.is_loopback for address in addresses):
            return await _dial_any(addresses, port)
        return await self._tunnel(proxy, host if by_name else addresses[0], port, turn)

    async def _tunnel(self, proxy: Proxy, host: Host, port: int, turn: asyncio.Semaphore) -> socket.socket:
        try:
            stream = await _dial_any(await self._addresses_of(proxy.host, turn), proxy.port)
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


def _cause(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return f"the name has no address: {error.strerror}"
    return os.strerror(error.errno) if error.errno else str(error) or "timed out"


def _permitted(policy: Policy, host: Host, port: int, addresses: Sequence[Address]) -> list[Address]:
    """Never empty: if no address passes, the first one's refusal is raised."""
    own = [form for address in addresses for form in spellings(address) if is_own_address(form)]
    verdicts = {address: policy.judge_address(host, port, address, own) for address in addresses}
    permitted = [address for address, refusal in verdicts.items() if refusal is None]
    if not permitted:
        raise next(filter(None, verdicts.values()))
    return permitted


async def _dial_any(addresses: Sequence[Address], port: int) -> socket.socket:
    for address in addresses[:-1]:
        try:
            return await _dial(address, port, _CONNECT_SECONDS_WITH_ALTERNATIVE)
        except OSError:
            continue
    return await _dial(addresses[-1], port, _CONNECT_SECONDS)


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
