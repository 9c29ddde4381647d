"""How E2B's clients reach Crannog, and what is kept of their requests."""

from typing import Annotated

import msgspec
from msgspec import Meta

from crannog.model.ports import PortNumber
from crannog.model.sandbox import Word

Destinations = Annotated[tuple[Word, ...], Meta(max_length=1000)]


class AccessRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    port: PortNumber | None = None


class Access(msgspec.Struct, frozen=True):
    """A server gives no `url`, since it does not know the name by which it is reached."""

    url: str | None
    key: str


class Network(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    allow_out: Destinations | None = None
    deny_out: Destinations | None = None
    allow_public_traffic: bool | None = None
    mask_request_host: Annotated[str, Meta(pattern=r"^[!-~]{1,256}\Z")] | None = None
