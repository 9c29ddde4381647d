"""Tells what a file is from its start, and replaces text in it without changing any other byte."""

import codecs

from crannog.model.errors import FileError, TooLargeError

SNIFFED = 8192
MAX_EDITED = 8 << 20

_MAX_REPLACEMENTS = 10_000
# UTF-32 comes first, since its mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_IMAGES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF87a": "gif", b"GIF89a": "gif"}


def image_type(start: bytes) -> str | None:
    if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
        return "image/webp"
    return next((f"image/{name}" for magic, name in _IMAGES.items() if start.startswith(magic)), None)


def encoding_of(path: str, start: bytes) -> tuple[bytes, str]:
    """With the byte order mark, if there is one."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return mark, encoding
    if b"\0" in start[:SNIFFED] or start.startswith(b"%PDF-"):
        raise FileError(f"{path} is a binary file.", "Use `run`, with a program that reads its format.")
    return b"", "utf-8"


def encoded(text: str, encoding: str = "utf-8") -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError:
        raise FileError("The text is not valid Unicode: it holds half of a surrogate pair.") from None


def replaced(path: str, content: bytes, old: str, new: str, *, everywhere: bool) -> tuple[bytes, int, int]:
    """The new content, the number of replacements, and the line of the first."""
    mark, encoding = encoding_of(path, content)
    strays = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    try:
        text = content[len(mark) :].decode(encoding, strays)
    except UnicodeDecodeError:
        raise FileError(f"{path} is marked as {encoding}, but is not valid as that.") from None
    added = encoded(new, encoding)
    if encoding == "utf-8" and not new.isascii() and content.decode(errors="ignore").encode() != content:
        raise FileError(
            f"{path} is not UTF-8, so text beyond ASCII would leave it in two encodings.",
            "Convert it first, with `iconv`.",
        )
    plain, old, new = (each.replace("\r\n", "\n") for each in (text, old, new))
    starts = _places(path, plain, old, everywhere)
    if len(content) + len(starts) * len(added) > 2 * MAX_EDITED:
        raise TooLargeError(f"The edit would make {path} larger than {2 * MAX_EDITED >> 20} MiB.")
    usual_is_crlf = 2 * (len(text) - len(plain)) > plain.count("\n")
    pieces, done, plain_done = [], 0, 0
    for plain_start in starts:
        start = _advanced(text, done, plain_start - plain_done)
        end = _advanced(text, start, len(old))
        is_crlf = end - start > len(old) if "\n" in old else usual_is_crlf
        pieces += [text[done:start], new.replace("\n", "\r\n") if is_crlf else new]
        done, plain_done = end, plain_start + len(old)
    whole = "".join([*pieces, text[done:]]).encode(encoding, strays)
    return mark + whole, len(starts), plain.count("\n", 0, starts[0]) + 1


def _places(path: str, text: str, old: str, everywhere: bool) -> list[int]:
    starts: list[int] = []
    step = len(old) if everywhere else 1  # Two matches that overlap are ambiguous too.
    found = text.find(old)
    while found >= 0 and len(starts) <= (_MAX_REPLACEMENTS if everywhere else 1):
        starts.append(found)
        found = text.find(old, found + step)
    if not starts:
        raise FileError(
            f"`old_string` is not in {path}.",
            "Read the file and copy the text exactly, with its indentation and without the line numbers.",
        )
    if len(starts) > 1 and not everywhere:
        first, second = (text.count("\n", 0, start) + 1 for start in starts)
        raise FileError(
            f"`old_string` is in {path} more than once: first on lines {first} and {second}.",
            "Include more of the text around it, or set `replace_all`.",
        )
    if len(starts) > _MAX_REPLACEMENTS:
        raise TooLargeError(f"There are more than {_MAX_REPLACEMENTS:,} matches.", "Use `run`, with sed.")
    return starts


def _advanced(text: str, start: int, count: int) -> int:
    """The index `count` characters on, where CRLF counts as one."""
    while count:
        start, count = start + count, text.count("\r\n", start, start + count + 1)
    return start
