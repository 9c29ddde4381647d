"""All that decides one sandbox's traffic."""

from collections.abc import Sequence

from crannog.gateway.credentials import Credential
from crannog.gateway.limits import OPENINGS_PER_SECOND, Pace
from crannog.gateway.names import Host
from crannog.gateway.policy import Policy


class Access:
    """It is changed in place, so that open connections see the change."""

    __slots__ = ("credentials", "opening_pace", "policy")

    def __init__(self, policy: Policy, credentials: Sequence[Credential] = ()) -> None:
        self.opening_pace = Pace(OPENINGS_PER_SECOND)
        self.policy = policy
        self.credentials = credentials

    def credentials_for(self, host: Host, port: int) -> list[Credential]:
        return [credential for credential in self.credentials if credential.is_for(host, port)]
