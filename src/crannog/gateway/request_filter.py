"""The method and path of a rule.

Servers differ in how they read a path. So an allow rule must fit it as it is written, and a deny rule
catches it under any reading.
"""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

METHODS = frozenset(
    "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK".split()  # noqa: SIM905
)

_PATTERN = re.compile(r"(/[A-Za-z0-9._~!$&'()*+,=:@%-]*)+")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_DECODINGS = 3  # Each proxy on the way may decode once.


@dataclass(frozen=True, slots=True)
class Request:
    """`methods` holds more than one where a header asks the server to take another."""

    methods: frozenset[str]
    path: str
    written: tuple[str, ...]
    loose: tuple[str, ...]

    def __str__(self) -> str:
        return f"{','.join(sorted(self.methods))} {self.path}"


@dataclass(frozen=True, slots=True)
class RequestFilter:
    """No `methods` stands for all of them."""

    methods: frozenset[str]
    written: tuple[str, ...]
    loose: tuple[str, ...]
    covers_below: bool

    def allows(self, request: Request) -> bool:
        return (
            (not self.methods or request.methods <= self.methods)
            and (self.covers_below or len(request.written) == len(self.written))
            and _starts_with(request.written, self.written)
        )

    def denies(self, request: Request) -> bool:
        """A denied path takes all that is below it too."""
        return (not self.methods or any(method.upper() in self.methods for method in request.methods)) and (
            _starts_with(request.loose, self.loose) or _starts_with(request.written, self.written)
        )


def read_request(methods: frozenset[str], target: str) -> Request:
    """Raises ValueError for a path that could lead anywhere."""
    path = target.partition("?")[0]
    if "#" in path:
        raise ValueError("the path holds a #")
    return Request(methods, path, _as_written(path), _loosely(path))


def parse_filter(methods: str, path: str) -> RequestFilter | None:
    """None if the two narrow nothing."""
    names = frozenset(filter(None, methods.upper().split(",")))
    if unknown := names - METHODS:
        raise ValueError(f"{min(unknown)!r} is not an HTTP method")
    if path and not _PATTERN.fullmatch(path):
        raise ValueError("a path has no query, and its spaces and other special characters are %-encoded")
    covers_below = not path or (path == "/" and not names) or path.endswith("/**")
    path = path.removesuffix("**").removesuffix("/") if covers_below else path
    if "**" in path:
        raise ValueError("** can only be the last part of a path")
    return RequestFilter(names, _as_written(path), _loosely(path), covers_below) if names or path else None


def _as_written(path: str) -> tuple[str, ...]:
    def normalised(escape: re.Match[str]) -> str:
        letter = unquote(escape[0])
        return letter if _UNRESERVED.fullmatch(letter) else escape[0].upper()

    return tuple(_ESCAPE.sub(normalised, path).split("/")[1:])


def _loosely(path: str) -> tuple[str, ...]:
    for _ in range(_DECODINGS):
        path = unquote(path)
    parts = [part.partition(";")[0].strip() for part in re.split(r"[/\\]", path.casefold())]
    if ".." in parts or "\0" in path:
        raise ValueError("the path holds a .. or a NUL")
    return tuple(part for part in parts if part not in ("", "."))


def _starts_with(parts: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    return len(parts) >= len(patterns) and all(
        fnmatchcase(part, re.sub(r"[?[]", r"[\g<0>]", pattern))
        for part, pattern in zip(parts, patterns, strict=False)
    )
