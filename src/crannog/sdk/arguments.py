"""Turns what callers pass, in any of its convenient forms, into the API's models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from crannog.model import wire
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.sandbox import WORKSPACE_DIRECTORY, Mount
from crannog.sdk.client import Client
from crannog.sdk.command import LocalPath

Data = str | bytes | bytearray | memoryview | IO[bytes] | IO[str] | Iterable[bytes]
Mounts = LocalPath | Mount | Iterable[LocalPath | Mount] | Mapping[Any, str]

STOCK_IMAGES = ("host", "python", "node")
_ARCHIVE_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.zst", ".tar.xz", ".tar.bz2")

# The file behind each name that `image_reference` has given to an archive.
archive_paths: dict[str, str] = {}


def content_of(data: Data) -> memoryview | Iterator[bytes]:
    """What is in memory stays whole; a file or an iterable is read piece by piece."""
    if isinstance(data, str):
        data = _encoded(data)
    if isinstance(data, bytes | bytearray | memoryview):
        return memoryview(data).cast("B")
    if hasattr(data, "read"):
        return map(_encoded, iter(lambda: data.read(wire.CHUNK) or None, None))
    return map(_encoded, data)


def _encoded(piece: str | bytes) -> bytes:
    return piece.encode(errors="surrogateescape") if isinstance(piece, str) else piece


def parse_mounts(mounts: Mounts) -> tuple[Mount, ...]:
    """`SOURCE[:TARGET][:ro]`. With no target, the first is the workspace and the rest keep their paths."""
    if isinstance(mounts, Mapping):
        mounts = [f"{os.fspath(source)}:{target}" for source, target in mounts.items()]
    elif isinstance(mounts, str | os.PathLike | Mount):
        mounts = [mounts]
    return tuple(_parse_mount(mount, first=index == 0) for index, mount in enumerate(mounts))


def _parse_mount(mount: LocalPath | Mount, first: bool) -> Mount:
    if isinstance(mount, Mount):
        return Mount(_absolute(mount.source), mount.target, mount.read_only)
    source, target, read_only = os.fspath(mount), "", False
    if isinstance(mount, str):
        if source.endswith((":ro", ":rw")):
            source, read_only = source[:-3], source.endswith(":ro")
        if ":/" in source and not os.path.isdir(source):
            source, _, target = source.rpartition(":/")
            target = f"/{target}"
    source = _absolute(source)
    return Mount(source, target or (WORKSPACE_DIRECTORY if first else source), read_only)


def refuse_on_server(client: Client, mounts: Sequence[object] = (), image: str | None = None) -> None:
    """A server cannot see this machine's directories."""
    if client.server and mounts:
        raise UnsupportedError(
            "A sandbox on a server cannot share a directory of this machine.",
            "Copy files in and out with `crannog cp`, or with `files.upload` and `files.download`.",
        )
    if client.server and image and os.path.isabs(image):
        raise UnsupportedError(
            f"A server cannot use {image}, a path on this machine, as an image.",
            "Give a registry reference, an image archive or an OCI layout.",
        )


def _absolute(path: LocalPath) -> str:
    if not os.fspath(path):  # An unset shell variable must not share the current directory.
        raise InvalidRequestError("The directory to share is an empty string.")
    return os.path.abspath(os.path.expanduser(path))


def image_reference(image: LocalPath) -> str:
    """A directory is named by its absolute path, since the daemon has another working directory.

    An archive gets a name that changes when the file does, under which `prepare_image` imports it.
    """
    text = os.fspath(image)
    if not text or (isinstance(image, str) and text in STOCK_IMAGES):
        return text
    path = _absolute(text)
    if is_oci_layout(path):
        return _name_archive(path, os.stat(os.path.join(path, "index.json")))
    # A missing file is not asked of a registry, and a stray file named like an image is not taken for it.
    is_path = not isinstance(image, str) or text.startswith((".", "~", "/"))
    is_path |= ":" not in text and text.endswith(_ARCHIVE_SUFFIXES)
    if os.path.isfile(path) and (is_path or "." in text or "/" in text):
        return _name_archive(path, os.stat(path))
    # Nor is a project's folder that happens to be called `redis`.
    return path if is_path or any(os.path.isdir(f"{path}/{part}") for part in ("etc", "usr")) else text


def is_oci_layout(path: str) -> bool:
    return all(os.path.isfile(os.path.join(path, name)) for name in ("oci-layout", "index.json"))


def is_in_registry(image: str) -> bool:
    return image != "host" and not os.path.isabs(image) and image not in archive_paths


def _name_archive(path: str, status: os.stat_result) -> str:
    import hashlib
    import re

    from crannog.model.references import ARCHIVES

    stamp = f"{path} {status.st_ino} {status.st_size} {status.st_ctime_ns}"
    label = "-".join(re.findall(r"[a-z0-9]+", os.path.basename(path).lower()[:64])) or "image"
    name = f"{ARCHIVES}/{label}:{hashlib.sha256(os.fsencode(stamp)).hexdigest()[:16]}"
    archive_paths[name] = path
    return name


def strings(value: str | Iterable[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
