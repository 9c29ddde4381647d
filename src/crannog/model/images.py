"""Images that were pulled or imported, and the credentials for their registries."""

from datetime import datetime
from typing import Annotated

import msgspec

from crannog.model.sandbox import PathText, Word

_Secret = Annotated[str, msgspec.Meta(max_length=1 << 16, pattern=r"^[^\ud800-\udfff]*\Z")]


class ImageInfo(msgspec.Struct, frozen=True):
    """`id` is the digest of its configuration, and `digest` the registry's name for it, if it was pulled.

    `size` is its bytes on disk, with those that it shares.
    """

    name: str
    id: str
    digest: str | None
    size: int
    layers: int
    user: str | None
    workdir: str
    env: dict[str, str]
    created_at: datetime
    in_use: bool


class PullRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Without `refresh`, an image that is present is not looked up again."""

    reference: PathText
    refresh: bool = True


class PullProgress(msgspec.Struct):
    """Of the layers that were missing. Bytes are counted as they are sent."""

    bytes_done: int = 0
    bytes: int = 0
    layers_done: int = 0
    layers: int = 0


class Login(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A name and a password, or the refresh token that Docker calls an identity token."""

    registry: Word
    username: _Secret = ""
    password: _Secret = ""
    identity_token: _Secret = ""

    def __repr__(self) -> str:
        return f"<Login for {self.registry}>"
