"""The commonest tar headers, written and read several times as fast as `tarfile` does. It gets all others."""

from __future__ import annotations

import re
import tarfile

BLOCK = tarfile.BLOCKSIZE

_NAME = tarfile.LENGTH_NAME
_NO_LINK = bytes(tarfile.LENGTH_LINK)
_BLANK_CHECKSUM = 8 * ord(" ")
_END = bytes(BLOCK - 265)
_PLAIN = re.compile(
    rb"(.{100})([0-7]{7})\0([0-7]{7})\0([0-7]{7})\0([0-7]{11})\0([0-7]{11})\0([0-7]{6})\0 ([05L])"
    rb"\0{100}ustar(?:  \0|\00000).{64}(?:\0{16}|(?:0{7}\0){2})\0",
    re.DOTALL,
)


def header_of(entry: tarfile.TarInfo, *, is_pax: bool) -> bytes:
    """The same bytes as `tobuf` gives, in PAX format or else in GNU's."""
    name = entry.name.encode("utf-8", "surrogateescape") + b"/" * (entry.type == tarfile.DIRTYPE)
    if (
        entry.linkname
        or entry.name.endswith("/")
        or not (0 <= entry.mtime < 8**11 and entry.size < 8**11 and entry.uid | entry.gid < 8**7)
        or (is_pax and (len(name) > _NAME or not name.isascii() or list(entry.pax_headers) != ["mtime"]))
    ):
        return entry.tobuf(tarfile.PAX_FORMAT if is_pax else tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
    magic = tarfile.POSIX_MAGIC if is_pax else tarfile.GNU_MAGIC
    own = _block(name, (entry.mode, entry.uid, entry.gid, entry.size, int(entry.mtime)), entry.type, magic)
    if is_pax:
        record = f" mtime={entry.pax_headers['mtime']}\n".encode()  # Its length has two digits.
        return _preface(b"././@PaxHeader", b"%d%b" % (len(record) + 2, record), tarfile.XHDTYPE, magic) + own
    if len(name) > _NAME:
        return _preface(b"././@LongLink", name + b"\0", tarfile.GNUTYPE_LONGNAME, magic) + own
    return own


def plain_entry(ahead: memoryview) -> tuple[tarfile.TarInfo, int] | None:
    """The file or directory that `ahead` starts with, and the size of its headers. Owners have no names."""
    start, name, fields = 0, b"", _fields(ahead, 0)
    if fields and fields[7] == tarfile.GNUTYPE_LONGNAME:
        start = BLOCK + (size := int(fields[4], 8)) + -size % BLOCK
        name, fields = bytes(ahead[BLOCK:start]), _fields(ahead, start)
    if not fields or fields[7] == tarfile.GNUTYPE_LONGNAME:
        return None
    short_name, mode, uid, gid, size_field, mtime, _, kind = fields
    text = (name if start else short_name).partition(b"\0")[0].decode("utf-8", "surrogateescape")
    entry = tarfile.TarInfo(text.rstrip("/") if kind == tarfile.DIRTYPE else text)
    entry.type, entry.mode, entry.size, entry.mtime = kind, int(mode, 8), int(size_field, 8), int(mtime, 8)
    entry.uid, entry.gid = int(uid, 8), int(gid, 8)
    return entry, start + BLOCK


def _fields(ahead: memoryview, start: int) -> tuple[bytes, ...] | None:
    block = bytes(ahead[start : start + BLOCK])
    if len(block) < BLOCK or not (match := _PLAIN.match(block)):
        return None
    fields = match.groups()
    checksum = sum(block.translate(None, b"\0")) - sum(block[148:156]) + _BLANK_CHECKSUM
    return fields if checksum == int(fields[6], 8) else None


def _block(name: bytes, numbers: tuple[int, ...], kind: bytes, magic: bytes) -> bytes:
    name, digits = name[:_NAME], b"%07o\0%07o\0%07o\0%011o\0%011o\0" % numbers
    checksum = sum(name + digits + kind + magic) + _BLANK_CHECKSUM
    return b"".join((name.ljust(_NAME, b"\0"), digits, b"%06o\0 " % checksum, kind, _NO_LINK, magic, _END))


def _preface(name: bytes, content: bytes, kind: bytes, magic: bytes) -> bytes:
    return _block(name, (0, 0, 0, len(content), 0), kind, magic) + content + bytes(-len(content) % BLOCK)
