"""Tries the pod's network before any command can. The probes go to an address that stands for no host."""

import contextlib
import socket
from collections.abc import Callable

from crannog.gateway.streams import destination
from crannog.model.addresses import RESOLVER_ADDRESS
from crannog.model.errors import SandboxFailedError

_DISCARD = 9
_DOCUMENTATION_V6 = "2001:db8::1"
_PATIENCE_SECONDS = 5


def prove_confinement(listener: socket.socket, lookups: socket.socket) -> None:
    trials: tuple[tuple[str, Callable[[], bool]], ...] = (
        ("UDP can leave it", lambda: _is_stopped(socket.AF_INET, RESOLVER_ADDRESS)),
        ("IPv6 can leave it", lambda: _is_stopped(socket.AF_INET6, _DOCUMENTATION_V6)),
        ("TCP does not go to the gateway", lambda: _redirects_tcp(listener)),
        ("DNS does not go to the gateway", lambda: _redirects_dns(lookups)),
    )
    for what, holds in trials:
        if not holds():
            raise SandboxFailedError(f"The pod's network is not confined: {what}.")


def _is_stopped(family: int, address: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.sendto(b"", (address, _DISCARD))
        return False
    return True


def _redirects_tcp(listener: socket.socket) -> bool:
    listener.settimeout(_PATIENCE_SECONDS)
    with (
        contextlib.suppress(OSError),
        socket.create_connection((RESOLVER_ADDRESS, _DISCARD), _PATIENCE_SECONDS),
    ):
        with listener.accept()[0] as arrived:
            address, port = destination(arrived)
        return (str(address), port) == (RESOLVER_ADDRESS, _DISCARD)
    return False


def _redirects_dns(lookups: socket.socket) -> bool:
    lookups.settimeout(_PATIENCE_SECONDS)
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.sendto(b"?", (RESOLVER_ADDRESS, 53))
        return lookups.recv(2) == b"?"
    return False
