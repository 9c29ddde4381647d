"""Reading a file that a person wrote."""

import os

from crannog.model.errors import InvalidRequestError, TooLargeError, from_os_error
from crannog.sdk.command import LocalPath

MAX_BYTES = 1 << 20
CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")


def read_text(path: LocalPath) -> str:
    """As UTF-8, with any kind of line end. `-` is standard input."""
    try:
        with open(0 if path == "-" else os.path.expanduser(path), "rb", closefd=path != "-") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise from_os_error(error) from None
    if len(data) > MAX_BYTES:
        raise TooLargeError(f"{name_of(path)} is larger than {MAX_BYTES >> 20} MiB.")
    try:
        return data.replace(b"\0", b"\xff").decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise at_line(
            path, data.count(b"\n", 0, error.start) + 1, "it is not UTF-8", "Save it as UTF-8."
        ) from None


def name_of(path: LocalPath) -> str:
    return "Standard input" if path == "-" else os.fspath(path)


def at_line(path: LocalPath, line: int, problem: str, hint: str = "") -> InvalidRequestError:
    return InvalidRequestError(f"{name_of(path)}, line {line}: {problem}.", hint)
