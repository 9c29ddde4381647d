"""Published ports."""

from typing import Annotated

import msgspec

PortNumber = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class PortRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    port: PortNumber
    host_port: PortNumber | None = None
    public: bool = False


class Port(msgspec.Struct, frozen=True):
    """A port of a sandbox: at `host_port` on this machine's loopback, or without one a server's preview."""

    port: int
    host_port: int | None
    url: str
    public: bool = False
