"""Indexes, manifests and configurations, in OCI's form and in Docker's, which reads the same."""

import functools
import os
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol, TypeVar

import msgspec

from crannog.images.oci.streams import digest_of, verified
from crannog.model.commands import check_environment
from crannog.model.errors import InvalidRequestError, TooLargeError, UnsupportedError
from crannog.model.references import DIGEST
from crannog.model.sandbox import WORKSPACE_DIRECTORY

T = TypeVar("T")

MAX_DOCUMENT = 8 << 20
MAX_LAYERS = 128
MAX_ENV = 128 << 10
MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_GO_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}  # Some builders write the kernel's.
ARCHITECTURE = _GO_NAMES.get(os.uname().machine, os.uname().machine)

_CONFIG_TYPES = (
    "",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
_BASELINE_VARIANTS = ("v1", "v8")
_MAX_NESTING = 4

_Digest = Annotated[str, msgspec.Meta(pattern=rf"^{DIGEST}\Z")]


class Platform(msgspec.Struct):
    os: Annotated[str, msgspec.Meta(max_length=64)] = ""
    architecture: Annotated[str, msgspec.Meta(max_length=64)] = ""
    variant: str | None = None

    @property
    def runs_here(self) -> bool:
        architecture = _GO_NAMES.get(self.architecture, self.architecture)
        return self.os in ("", "linux") and architecture in ("", ARCHITECTURE)


class Descriptor(msgspec.Struct, rename="camel"):
    digest: _Digest
    size: Annotated[int, msgspec.Meta(ge=0)]
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None
    artifact_type: str | None = None


class Manifest(msgspec.Struct, rename="camel"):
    """An index has `manifests`; an image has `config` and `layers`."""

    schema_version: int
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class _Execution(msgspec.Struct, rename="pascal"):
    env: list[str] | None = None
    user: Annotated[str, msgspec.Meta(max_length=256, pattern=r"^[^\x00-\x1f\x7f]*\Z")] | None = None
    working_dir: Annotated[str, msgspec.Meta(max_length=1024, pattern=r"^[^\x00]*\Z")] | None = None


class _RootFs(msgspec.Struct):
    type: Literal["layers"]
    diff_ids: list[_Digest] | None = None


class _Configuration(Platform, kw_only=True):
    rootfs: _RootFs
    config: _Execution | None = None


@dataclass(frozen=True)
class Blob:
    """A layer as it is stored. `read` blocks."""

    size: int
    read: Callable[[], Iterator[bytes]]


@dataclass(frozen=True)
class Blueprint:
    """An image before it is unpacked. `diff_ids` are the digests of its plain layers, lowest first."""

    image_id: str
    diff_ids: tuple[str, ...]
    env: dict[str, str]
    user: str
    workdir: str
    blobs: dict[str, Blob]


class Repository(Protocol):
    """What it gives has not been checked."""

    def manifest(self, digest: str) -> Iterator[bytes]: ...

    def blob(self, digest: str) -> Iterator[bytes]: ...


def gather(chunks: Iterator[bytes]) -> bytes:
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if len(content) > MAX_DOCUMENT:
            raise TooLargeError(f"A manifest or configuration is larger than {MAX_DOCUMENT >> 20} MiB.")
    return bytes(content)


def parse(content: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidRequestError(f"The image's {what} is malformed: {str(error)[:300]}.") from None


def read_image(repository: Repository, manifest: Manifest) -> Blueprint:
    """Follows indexes to this host's platform. All that it reads is held to its digest."""
    for _ in range(_MAX_NESTING):
        if manifest.manifests is None:
            break
        chosen = _choose(manifest.manifests)
        content = gather(verified(repository.manifest(chosen.digest), chosen.digest, chosen.size))
        manifest = parse(content, Manifest, "manifest")
    if manifest.schema_version != 2:
        raise UnsupportedError("The image has an obsolete manifest.", "Push it again with a current tool.")
    if not manifest.config or manifest.config.media_type not in _CONFIG_TYPES:
        raise UnsupportedError("That is not a container image, but some other artifact.")

    def read(blob: Descriptor) -> Iterator[bytes]:
        return verified(repository.blob(blob.digest), blob.digest, blob.size)

    layers = manifest.layers or []
    if any(layer.media_type.endswith("+encrypted") for layer in layers):
        raise UnsupportedError("The image's layers are encrypted.")
    blobs = [Blob(layer.size, functools.partial(read, layer)) for layer in layers]
    return blueprint_of(gather(read(manifest.config)), blobs)


def blueprint_of(configuration: bytes, blobs: list[Blob]) -> Blueprint:
    parsed = parse(configuration, _Configuration, "configuration")
    diff_ids, execution = parsed.rootfs.diff_ids or [], parsed.config or _Execution()
    if not parsed.runs_here:
        raise _wrong_platform([parsed])
    if len(diff_ids) != len(blobs):
        raise InvalidRequestError(f"The image has {len(blobs)} layers, and digests for {len(diff_ids)}.")
    if len(blobs) > MAX_LAYERS:
        raise TooLargeError(f"The image has {len(blobs)} layers; at most {MAX_LAYERS} can be stacked.")
    if sum(len(item.encode()) + 1 for item in execution.env or ()) > MAX_ENV:
        raise TooLargeError(f"The image's ENV is larger than {MAX_ENV >> 10} KiB.")
    settings = (item.partition("=") for item in execution.env or ())
    check_environment(env := {name: value for name, equals, value in settings if name and equals})
    # Builders write / for an image that has no WORKDIR.
    workdir = posixpath.normpath("/" + (execution.working_dir or "").lstrip("/"))
    workdir = WORKSPACE_DIRECTORY if workdir == "/" else workdir
    by_diff_id = dict(zip(diff_ids, blobs, strict=True))
    return Blueprint(
        digest_of(configuration), tuple(diff_ids), env, execution.user or "", workdir, by_diff_id
    )


def _choose(manifests: list[Descriptor]) -> Descriptor:
    """An index may also list signatures, disk images and the like. The oldest variant runs on most CPUs."""

    def preference(entry: Descriptor) -> tuple[bool, bool, str]:
        is_image = entry.media_type in ("", *MANIFEST_TYPES) and (entry.artifact_type or "") in _CONFIG_TYPES
        variant = (entry.platform and entry.platform.variant) or ""
        return not is_image, not entry.platform, "" if variant in _BASELINE_VARIANTS else variant

    if usable := [entry for entry in manifests if not entry.platform or entry.platform.runs_here]:
        return min(usable, key=preference)
    raise _wrong_platform([entry.platform for entry in manifests if entry.platform])


def _wrong_platform(offered: list[Platform]) -> UnsupportedError:
    names = dict.fromkeys(f"{each.os}/{each.architecture}" for each in offered[:32] if each.os != "unknown")
    return UnsupportedError(
        f"The image is for {', '.join(names) or 'no platform'}, and this host is linux/{ARCHITECTURE}."
    )
