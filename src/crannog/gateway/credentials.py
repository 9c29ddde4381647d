"""Writing a secret's real value into a request's authentication header."""

import base64
import binascii
from collections.abc import Sequence

import msgspec

from crannog.gateway.names import Host
from crannog.gateway.rules import parse_rule

Headers = list[tuple[bytes, bytes]]

_AUTHORIZATION = b"authorization"
_GIT_AGENTS = (b"git/", b"git-lfs/")
_GIT_USER = b"x-access-token"  # GitHub wants this name for an app's token; other hosts take any.


class Credential(msgspec.Struct, frozen=True):
    """`format` holds `{}` where the value goes."""

    name: str
    hosts: tuple[str, ...]
    header: str
    format: str
    placeholder: str
    value: str

    def __repr__(self) -> str:
        return f"<Credential {self.name}>"

    def is_for(self, host: Host, port: int) -> bool:
        return any(parse_rule(text).covers(host, port) for text in self.hosts)

    @property
    def formatted(self) -> bytes:
        return self.format.replace("{}", self.value).encode()


def authenticate(headers: Headers, credentials: Sequence[Credential]) -> Headers:
    """Replaces placeholders, or signs a request that has no authentication. One with its own is kept."""
    watched = {_AUTHORIZATION, *(credential.header.lower().encode() for credential in credentials)}
    if any(name.lower() in watched for name, _ in headers):
        return [
            (name, _revealed(name.lower(), value, credentials) if name.lower() in watched else value)
            for name, value in headers
        ]
    is_git = any(name.lower() == b"user-agent" and value.startswith(_GIT_AGENTS) for name, value in headers)
    added: dict[bytes, tuple[bytes, bytes]] = {}
    for credential in credentials:
        name, value = credential.header.encode(), credential.formatted
        if is_git and name.lower() == _AUTHORIZATION and not value.lower().startswith(b"basic "):
            value = _basic(_GIT_USER, credential.value.encode())
        added.setdefault(name.lower(), (name, value))
    return [*headers, *added.values()]


def _revealed(name: bytes, value: bytes, credentials: Sequence[Credential]) -> bytes:
    """The header is written anew, so that the sandbox has no say in what surrounds the value."""
    login = _login_in(value) if name == _AUTHORIZATION else ()
    for credential in credentials:
        placeholder, real = credential.placeholder.encode(), credential.value.encode()
        if placeholder in login:
            return _basic(*(real if part == placeholder else part for part in login))
        if placeholder in value and name == credential.header.lower().encode():
            return credential.formatted
        if placeholder in value and name == _AUTHORIZATION:
            return b"Bearer " + real
    return value


def _login_in(value: bytes) -> tuple[bytes, ...]:
    scheme, _, encoded = value.partition(b" ")
    try:
        return base64.b64decode(encoded).partition(b":")[::2] if scheme.lower() == b"basic" else ()
    except binascii.Error:
        return ()


def _basic(*login: bytes) -> bytes:
    return b"Basic " + base64.b64encode(b":".join(login))
