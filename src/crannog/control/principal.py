"""Who is asking."""

import msgspec


class Principal(msgspec.Struct, frozen=True):
    workspace: str
    member: str


def workspace_itself(workspace: str) -> Principal:
    """For what all its members share, and which must therefore hold no member's secret."""
    return Principal(workspace, "")
