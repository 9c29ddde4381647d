"""What the daemon and the gateway process say to each other."""

import msgspec

from crannog.gateway.credentials import Credential
from crannog.gateway.pod_link import PodAddress
from crannog.model.network import NetworkEvent, NetworkPolicy


class Configure(msgspec.Struct, tag=True):
    """Always the first message. `authority` and `roots` are PEM."""

    sources: list[str]
    hosts: dict[str, list[str]]
    authority: bytes
    roots: bytes
    private: tuple[str, ...] | None  # On a server, the only private addresses that may be reached.


class Grant(msgspec.Struct):
    policy: NetworkPolicy
    credentials: tuple[Credential, ...] = ()
    unvouched: tuple[str, ...] = ()  # Allow rules that no operator wrote.


class Attach(msgspec.Struct, tag=True):
    """Without a `pod` it carries two descriptors, the TCP listener and the DNS socket. It has no reply."""

    sandbox_id: str
    grant: Grant
    state_dir: str
    pod: PodAddress | None = None


class Revise(msgspec.Struct, tag=True):
    grants: dict[str, Grant]


class Detach(msgspec.Struct, tag=True):
    sandbox_id: str


class TakeEvents(msgspec.Struct, tag=True):
    pass


class Reply(msgspec.Struct):
    """Replies come in the order of their requests."""

    events: dict[str, list[NetworkEvent]] = {}


Command = Attach | Revise | Detach | TakeEvents
