"""Images in a tar file: one from `docker save`, or an OCI layout. All of it blocks.

Nothing is extracted. A member is a range of the file, and a link is just another name for one.
"""

import functools
import os
import posixpath
import tarfile
from collections.abc import Iterator
from typing import IO

import msgspec

from crannog.images.oci.documents import (
    Blob,
    Blueprint,
    Descriptor,
    Manifest,
    blueprint_of,
    gather,
    parse,
    read_image,
)
from crannog.images.oci.streams import PIECE
from crannog.model.errors import FileError, InvalidRequestError, TooLargeError
from crannog.model.unpack import Source, entries

MAX_MEMBERS = 20_000
MAX_IMAGES = 100

_MAX_NAME = 1024
_MAX_LINKS = 8
_HINT = (
    "Give a file from `docker save`, or an OCI archive. Unpack a root file system, and name its directory."
)


class _Saved(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


def read_range(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    end = start + size
    while chunk := os.pread(file.fileno(), min(PIECE, end - start), start):
        start += len(chunk)
        yield chunk


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ranges: dict[str, tuple[int, int]] = {}
        self._links: dict[str, str] = {}
        try:
            for count, entry in enumerate(entries(Source(read_range(file, 0, file.tell())))):
                if count == MAX_MEMBERS:
                    raise TooLargeError(f"The archive has more than {MAX_MEMBERS:,} members.", _HINT)
                self._index(entry)
        except TooLargeError:
            raise
        except (tarfile.TarError, FileError, RecursionError, ValueError) as error:
            cause = str(error).rstrip(".")
            raise InvalidRequestError(f"The file is not a whole tar archive: {cause}.", _HINT) from None

    def images(self) -> list[tuple[list[str], Blueprint]]:
        """Each with the names that it has in the archive."""
        if "manifest.json" in self._ranges:
            saved = parse(gather(self._member("manifest.json").read()), list[_Saved], "manifest.json")
            _check_count(sum(len(each.repo_tags or [""]) for each in saved))
            return [(each.repo_tags or [], self._read_saved(each)) for each in saved]
        if "index.json" not in self._ranges:
            raise InvalidRequestError("The archive has neither a manifest.json nor an index.json.", _HINT)
        listed = parse(gather(self._member("index.json").read()), Manifest, "index.json").manifests or []
        _check_count(len(listed))
        # Entries that share a name, or have only platforms to tell them apart, are one image.
        groups: dict[tuple[str, str], list[Descriptor]] = {}
        for entry in listed:
            notes = entry.annotations or {}
            name = notes.get("io.containerd.image.name") or notes.get("org.opencontainers.image.ref.name", "")
            groups.setdefault((name, "" if name or entry.platform else entry.digest), []).append(entry)
        return [
            (_as_names(name), read_image(self, Manifest(2, group))) for (name, _), group in groups.items()
        ]

    def blob(self, digest: str) -> Iterator[bytes]:
        return self._member(f"blobs/{digest.replace(':', '/')}").read()

    def manifest(self, digest: str) -> Iterator[bytes]:
        return self.blob(digest)

    def _read_saved(self, saved: _Saved) -> Blueprint:
        blobs = [self._member(layer) for layer in saved.layers or ()]
        return blueprint_of(gather(self._member(saved.config).read()), blobs)

    def _index(self, entry: tarfile.TarInfo) -> None:
        name = posixpath.normpath(entry.name)
        if len(name) + len(entry.linkname) > _MAX_NAME:
            return
        if entry.isreg() and entry.size >= 0:
            self._ranges[name] = entry.offset_data, entry.size
        elif entry.issym() or entry.islnk():
            self._links[name] = posixpath.join(
                posixpath.dirname(name) if entry.issym() else "", entry.linkname
            )

    def _member(self, name: str) -> Blob:
        path = posixpath.normpath(name)
        for _ in range(_MAX_LINKS):
            path = posixpath.normpath(self._links.get(path, path))
        if path not in self._ranges:
            raise InvalidRequestError(f"The archive lacks {name[:200]!r}.")
        start, size = self._ranges[path]
        return Blob(size, functools.partial(read_range, self._file, start, size))


def _check_count(images: int) -> None:
    if not 0 < images <= MAX_IMAGES:
        raise InvalidRequestError(f"The archive lists {images} images; it must have from 1 to {MAX_IMAGES}.")


def _as_names(text: str) -> list[str]:
    """OCI allows a tag alone, which names no image. A digest is a registry's to vouch for."""
    return [text] if (":" in text or "/" in text) and "@" not in text else []
