"""Published ports."""

from typing import Annotated

import msgspec

PortNumber = Annotated[int, msgspec.Meta(ge=1, le=65535)]


class PortRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    port: PortNumber
    host_port: PortNumber | None = None


class Port(msgspec.Struct, frozen=True):
    """A port of the sandbox, reached at `host_port` on the host's loopback."""

    port: int
    host_port: int
    url: str
