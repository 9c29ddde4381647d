"""Reads a skill from a zip or tar file, which may be hostile. Nothing is written to a disk."""

import gzip
import io
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator

from crannog.model.errors import FileError, InvalidRequestError, TooLargeError
from crannog.model.skill_files import MAX_ARCHIVE, MAX_FILES, MAX_LINK, Files, Gathering
from crannog.model.unpack import Source, entries
from crannog.model.wire import CHUNK

_MAX_ENTRIES = 4 * MAX_FILES  # With folders, and what is left out.
_UNIX = 3
_UTF8_NAME = 0x800
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, FileError, OSError, EOFError, RuntimeError)


def check_archive_size(size: int) -> None:
    if size > MAX_ARCHIVE:
        raise TooLargeError(f"A skill's archive can be {MAX_ARCHIVE >> 20} MiB, packed or unpacked.")


def read_archive(data: bytes) -> Files:
    check_archive_size(len(data))
    gathering = Gathering()
    try:
        (_read_zip if data.startswith((b"PK\3\4", b"PK\5\6")) else _read_tar)(data, gathering)
    except InvalidRequestError:
        raise
    except (*_DAMAGE, ValueError) as error:
        raise InvalidRequestError(
            f"The skill is not a readable zip, tar or tar.gz file: {str(error)[:200].rstrip('.')}."
        ) from None
    return gathering.finish()


def _check_count(count: int) -> None:
    if count > _MAX_ENTRIES:
        raise TooLargeError(f"A skill's archive can have {_MAX_ENTRIES:,} entries.")


def _read_zip(data: bytes, gathering: Gathering) -> None:
    _check_count(data.count(b"PK\1\2"))  # Before zipfile makes an object of each.
    archive = zipfile.ZipFile(io.BytesIO(data))
    for entry in archive.infolist():
        name = _name_of(entry)
        mode = entry.external_attr >> 16 if entry.create_system == _UNIX else 0
        if name.endswith("/"):
            continue
        # The others are unpacked without a limit.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
            raise zipfile.BadZipFile(f"{name!r} is encrypted, or packed with another method than deflate")
        with archive.open(entry) as file:
            if stat.S_ISLNK(mode):
                gathering.add_link(name, file.read(MAX_LINK).decode())
            else:
                gathering.add_file(name, entry.file_size, file.read, mode or None)


def _name_of(entry: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and PowerShell writes backslashes."""
    name = entry.filename.replace("\\", "/")
    try:
        return name if entry.flag_bits & _UTF8_NAME else name.encode("cp437").decode()
    except UnicodeError:
        return name


def _read_tar(data: bytes, gathering: Gathering) -> None:
    chunks = _unpacked(data)
    source = Source(chunks)
    for count, entry in enumerate(entries(source)):
        _check_count(count)
        if entry.issym():
            gathering.add_link(entry.name, entry.linkname[:MAX_LINK])
        elif entry.islnk():
            way_up = "../" * posixpath.normpath(entry.name).count("/")
            gathering.add_link(entry.name, posixpath.join(way_up, entry.linkname[:MAX_LINK]))
        elif entry.isreg() and not entry.issparse() and entry.size >= 0:
            gathering.add_file(entry.name, entry.size, lambda size: b"".join(source.pieces(size)), entry.mode)
        elif not entry.isdir():
            gathering.add_other(entry.name)
    for _ in chunks:  # Gzip's own checksum comes last.
        pass


def _unpacked(data: bytes) -> Iterator[bytes]:
    packed = io.BytesIO(data)
    file = gzip.GzipFile(fileobj=packed) if data.startswith(b"\x1f\x8b") else packed
    while chunk := file.read(CHUNK):
        check_archive_size(file.tell())
        yield chunk
