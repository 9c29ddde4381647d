"""Who is asking."""

import msgspec


class Principal(msgspec.Struct, frozen=True):
    workspace: str
    member: str
