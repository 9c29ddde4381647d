"""Holds a tenant's pull to the addresses that the gateway would let a sandbox reach."""

import socket
from collections.abc import Sequence

from crannog.gateway.names import Address, canonical_address
from crannog.gateway.policy import Policy
from crannog.gateway.refusal import Refusal
from crannog.gateway.rules import parse_rule
from crannog.gateway.upstream import permitted_among
from crannog.model.errors import ForbiddenError
from crannog.model.network import NetworkPolicy
from crannog.model.settings import Settings

# No tenant decides what these names stand for, so a proxy may be left to look them up.
_DOCKER_HUB = (
    "registry-1.docker.io:443",
    "auth.docker.io:443",
    "production.cloudflare.docker.com:443",
    "production.cloudfront.docker.com:443",
)
_USUAL_PORTS = {"http": 80, "https": 443}


class PullGuard:
    def __init__(self, settings: Settings, allow_private: tuple[str, ...]) -> None:
        self._trusted = {settings.registry_mirror, *settings.insecure_registries} - {""}
        private = tuple(map(parse_rule, allow_private))
        self._policy = Policy(NetworkPolicy("allow-all", _DOCKER_HUB), private=private)

    def addresses(self, scheme: str, host: str, port: int | None, by_proxy: bool) -> list[str] | None:
        """Those that may be connected to, or None if the name may be used as it is. It blocks."""
        usual = _USUAL_PORTS[scheme]
        port = port or usual
        if f"{host}:{port}" in self._trusted or (port == usual and host in self._trusted):
            return None
        if by_proxy and self._policy.lists_by_name(host, port):
            return None
        found = socket.getaddrinfo(host.strip("[]").encode(), port, type=socket.SOCK_STREAM)
        candidates = list(dict.fromkeys(canonical_address(str(each[4][0])) for each in found))
        return [str(address) for address in self.permitted(host, port, candidates)]

    def permitted(self, host: str, port: int, candidates: Sequence[Address]) -> list[Address]:
        try:
            return permitted_among(self._policy, host, port, candidates)
        except Refusal:  # Its detail would tell a tenant what a private name stands for.
            raise ForbiddenError(
                f"{host}:{port} is not a public address, or is the server's own.",
                "Whoever runs the server can open it with `crannog serve --allow-private`.",
            ) from None
