"""Turns what callers pass, in any of its convenient forms, into the API's models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from crannog.model import wire
from crannog.model.errors import InvalidRequestError
from crannog.model.sandbox import WORKSPACE_DIRECTORY, Mount
from crannog.sdk.command import LocalPath

Data = str | bytes | bytearray | memoryview | IO[bytes] | IO[str] | Iterable[bytes]
Mounts = LocalPath | Mount | Iterable[LocalPath | Mount] | Mapping[Any, str]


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


def _absolute(path: LocalPath) -> str:
    if not os.fspath(path):  # An unset shell variable must not share the current directory.
        raise InvalidRequestError("The directory to share is an empty string.")
    return os.path.abspath(os.path.expanduser(path))


def image_reference(image: LocalPath) -> str:
    """A directory is named by its absolute path, since the daemon has another working directory."""
    text = os.fspath(image)
    return _absolute(text) if text != "host" and os.path.isdir(os.path.expanduser(text)) else text


def strings(value: str | Iterable[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
