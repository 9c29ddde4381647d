"""What the daemon and the gateway process say to each other, one message to a packet."""

import msgspec

from crannog.model.network import Denial, NetworkPolicy

MAX_MESSAGE_BYTES = 192 * 1024


class Configure(msgspec.Struct, tag=True):
    """Always the first message."""

    sources: list[str]
    hosts: dict[str, list[str]]


class Attach(msgspec.Struct, tag=True):
    """Carries two descriptors, the TCP listener and the DNS socket. It has no reply."""

    sandbox_id: str
    policy: NetworkPolicy
    state_dir: str


class Detach(msgspec.Struct, tag=True):
    sandbox_id: str


class ListDenials(msgspec.Struct, tag=True):
    sandbox_id: str


class Reply(msgspec.Struct):
    """Replies come in the order of their requests."""

    denials: list[Denial] = []


Command = Attach | Detach | ListDenials
