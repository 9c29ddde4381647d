"""What a sandbox's files start as. It is stored with the sandbox, so later images do not change it."""

from typing import Annotated

import msgspec

from crannog.model.sandbox import WORKSPACE_DIRECTORY

# The user and group to whom a shared host directory belongs. It is never root.
Sharer = tuple[Annotated[int, msgspec.Meta(ge=1, lt=65536)], Annotated[int, msgspec.Meta(ge=0, lt=65536)]]
DEFAULT_SHARER = (1000, 1000)


class Bind(msgspec.Struct, frozen=True):
    """A host tree, read-only. Beneath it, `keep` paths stay the sandbox's own and `hide` paths look empty."""

    source: str
    target: str
    keep: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()


class RootFileSystem(msgspec.Struct, frozen=True):
    """`layers` are directories relative to Crannog's home, topmost first.

    `distribution` is the host's, where the layers rely on its /usr. `user` and `workdir` are the defaults
    of commands and file operations. `sources` are a built-in image's own package sources, as `host:port`.
    """

    layers: tuple[str, ...]
    binds: tuple[Bind, ...] = ()
    env: dict[str, str] = {}
    distribution: str | None = None
    user: str | None = None
    workdir: str = WORKSPACE_DIRECTORY
    sources: tuple[str, ...] = ()
    sharer: Sharer = DEFAULT_SHARER
    sizes: dict[str, int] = {}  # Of the layers that snapshots and forks added, in bytes.
    agents: tuple[str, ...] = ()  # Where agents are installed in it.
