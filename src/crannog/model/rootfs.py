"""What a sandbox's files start as. It is stored with the sandbox, so later images do not change it."""

import msgspec

from crannog.model.sandbox import WORKSPACE_DIRECTORY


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
