"""Names of images, as Docker writes them: `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`."""

import functools
import re
from typing import NamedTuple

from crannog.model.errors import InvalidRequestError

DOCKER_HUB = "docker.io"
SHORT_NAMES = {"python": "docker.io/library/python:3.13-slim", "node": "docker.io/library/node:22-slim"}
# No host has a name under .invalid, so these never stand for an image of some registry's.
ARCHIVES, UNNAMED = "archive.invalid", "unnamed.invalid"
DIGEST = r"(?:sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})"

_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_REGISTRY = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-f:]+\])(?::([0-9]{{1,5}}))?"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST = rf"({_COMPONENT}(?:/{_COMPONENT})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?"
_MAX_NAME = 255


class Reference(NamedTuple):
    """`version` is a tag or a digest."""

    registry: str
    repository: str
    version: str

    @property
    def is_pinned(self) -> bool:
        return ":" in self.version

    @property
    def name(self) -> str:
        """The one way in which it is stored and shown."""
        path = f"{self.registry}/{self.repository}"
        if self.registry == DOCKER_HUB and not _starts_with_registry(self.repository):
            path = re.sub(r"^library/(?=[^/]+$)", "", self.repository)
        return f"{path}{'@' if self.is_pinned else ':'}{self.version}"


@functools.lru_cache(maxsize=1024)
def parse_reference(text: str) -> Reference:
    """A digest wins over a tag."""
    registry, rest = DOCKER_HUB, SHORT_NAMES.get(text, text)
    if _starts_with_registry(rest):
        registry, _, rest = rest.partition("/")
    found = re.fullmatch(_REST, rest, re.ASCII)
    if not found or not _is_registry(registry) or len(registry) + len(found[1]) >= _MAX_NAME:
        # What stands before an @ may be a password.
        shown = re.sub(r"^.*@(?!sha\d)", "...@", text[:300])
        raise InvalidRequestError(
            f"There is no image {shown!r}: that is neither a path that exists nor a reference.",
            "Use `host`, a directory, an archive, or a lower-case reference such as debian:12.",
        )
    registry, (repository, tag, digest) = parse_registry(registry), found.groups()
    if registry == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(registry, repository, digest or tag or "latest")


def parse_registry(text: str) -> str:
    if not _is_registry(text):
        raise InvalidRequestError("That is not the name of a registry.", "Write it as HOST or HOST:PORT.")
    return DOCKER_HUB if text.lower() in _HUB_ALIASES else text.lower()


def _is_registry(text: str) -> bool:
    found = len(text) < _MAX_NAME and text.isascii() and re.fullmatch(_REGISTRY, text.lower())
    return bool(found and 0 < int(found[1] or 443) < 65536)


def _starts_with_registry(text: str) -> bool:
    first, slash, _ = text.partition("/")
    return bool(slash) and ("." in first or ":" in first or first == "localhost")
