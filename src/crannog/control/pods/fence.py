"""Keeps tenants from the cluster's own addresses, which need not be in any private range."""

import os

import msgspec

from crannog.control.images.pull_guard import PullGuard
from crannog.gateway.messages import Grant
from crannog.gateway.names import canonical_address, split_port
from crannog.gateway.policy import Policy
from crannog.model.errors import ForbiddenError, InvalidRequestError
from crannog.model.network import NetworkPolicy
from crannog.model.references import DOCKER_HUB
from crannog.model.settings import Settings


class Fence:
    def __init__(self, settings: Settings) -> None:
        api_server = os.environ.get("KUBERNETES_SERVICE_HOST", "").split()
        self._closed = (*api_server, *settings.kubernetes_ranges)
        self._policy = Policy(NetworkPolicy("allow-all", deny=self._closed))
        self._guard = PullGuard(settings, settings.serving.allow_private) if settings.serving else None

    def around(self, grant: Grant) -> Grant:
        policy = msgspec.structs.replace(grant.policy, deny=(*grant.policy.deny, *self._closed))
        return msgspec.structs.replace(grant, policy=policy)

    def check_registry(self, registry: str) -> None:
        """Before a node is made to dial it. It blocks."""
        if not self._guard or registry == DOCKER_HUB:
            return
        host, port = split_port(registry)
        try:
            addresses = self._guard.addresses("https", f"[{host}]" if ":" in host else host, port, False)
        except OSError as error:
            raise InvalidRequestError(
                f"The server cannot look up the registry {registry}: {error.strerror}.",
                "If only the nodes know it, whoever runs the server can list it in insecure_registries.",
            ) from None
        if any(self._policy.judge_host(canonical_address(each), port or 443) for each in addresses or ()):
            raise ForbiddenError(f"{registry} is an address of the cluster's own.")
