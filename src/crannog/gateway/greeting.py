"""Which host a client's first bytes ask for: the server name of TLS, or the Host of HTTP.

Many sites share an address, so without this an allowed name would open all its neighbours.
"""

import re
from urllib.parse import urlsplit

from crannog.gateway.names import Host, canonical_host, split_port

MAX_GREETING_BYTES = 64 * 1024
# Far above what any client sends; they bound the work that one greeting can cause.
_MAX_RECORDS = 128
_MAX_EXTENSIONS = 128

_HTTP_PORT = 80
_HTTPS_PORT = 443
_TLS_RECORD_TYPES = range(20, 25)
_TLS_HANDSHAKE = 22
_CLIENT_HELLO = 1
_SERVER_NAME = 0

_METHODS = (b"GET ", b"HEAD ", b"POST ", b"PUT ", b"PATCH ", b"DELETE ", b"OPTIONS ", b"TRACE ", b"CONNECT ")
_HOST_HEADER = re.compile(rb"\nhost[ \t]*:([^\n]*)", re.IGNORECASE)
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Incomplete(Exception):
    """More bytes are needed to tell."""


def claimed_host(greeting: bytes, port: int) -> Host | None:
    """None if the protocol names no host. Raises ValueError if it is malformed or ambiguous."""
    try:
        return _tls_host(greeting) if is_tls(greeting, port) else _http_host(greeting, port)
    except Incomplete:
        if len(greeting) >= MAX_GREETING_BYTES:
            raise ValueError("the start of the request is too large") from None
        raise


def must_name_host(greeting: bytes, port: int) -> bool:
    """Every HTTPS client sends a server name. Those of databases and queues often do not."""
    return port == _HTTPS_PORT and is_tls(greeting, port)


def is_tls(greeting: bytes, port: int) -> bool:
    if not greeting or greeting[0] not in _TLS_RECORD_TYPES:
        return False
    # Some servers ignore the version, so it cannot excuse a record where TLS is expected.
    if port == _HTTPS_PORT:
        return True
    if len(greeting) < 2:
        raise Incomplete
    return greeting[1] == 3


class _Fields:
    """Reads TLS's big-endian numbers and length-prefixed vectors."""

    def __init__(self, data: bytes, when_short: type[Exception] = ValueError) -> None:
        self._data = data
        self._offset = 0
        self._when_short = when_short

    def __bool__(self) -> bool:
        return self._offset < len(self._data)

    def take(self, size: int) -> bytes:
        start, self._offset = self._offset, self._offset + size
        if self._offset > len(self._data):
            raise self._when_short("the TLS ClientHello is malformed")
        return self._data[start : self._offset]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, length_size: int) -> bytes:
        return self.take(self.number(length_size))


def _client_hello(greeting: bytes) -> _Fields:
    records = _Fields(greeting, when_short=Incomplete)
    handshake = bytearray()
    for _ in range(_MAX_RECORDS):
        if records.number(1) != _TLS_HANDSHAKE:
            break
        records.take(2)  # version
        handshake += records.vector(2)
        if handshake and handshake[0] != _CLIENT_HELLO:
            break
        end = 4 + int.from_bytes(handshake[1:4])
        if len(handshake) >= end:
            return _Fields(bytes(handshake[4:end]))
    raise ValueError("TLS does not start with a ClientHello")


def _tls_host(greeting: bytes) -> Host | None:
    hello = _client_hello(greeting)
    hello.take(2 + 32)  # version, random
    hello.vector(1)  # session id
    hello.vector(2)  # cipher suites
    hello.vector(1)  # compression methods
    extensions = _Fields(hello.vector(2) if hello else b"")
    names: list[str] = []
    for _ in range(_MAX_EXTENSIONS):
        if not extensions:
            return _only_host(names)
        kind, body = extensions.number(2), extensions.vector(2)
        if kind == _SERVER_NAME:
            entries = _Fields(_Fields(body).vector(2))
            entries.take(1)  # name type
            names.append(entries.vector(2).decode("latin-1"))
            if entries:
                raise ValueError("the request names more than one host")
    raise ValueError("the TLS ClientHello has too many extensions")


def _http_host(greeting: bytes, port: int) -> Host | None:
    if not greeting.startswith(_METHODS):
        # On other ports a short word may be a whole message, whose sender now waits for the reply.
        if port == _HTTP_PORT and any(method.startswith(greeting) for method in _METHODS):
            raise Incomplete
        return None
    request_line, newline, _ = greeting.partition(b"\n")
    if not newline:
        raise Incomplete
    words = request_line.decode("latin-1").split(maxsplit=2)
    if not words[-1].startswith("HTTP/1."):
        return None
    end = _END_OF_HEAD.search(greeting)
    if not end:
        raise Incomplete
    authorities = {value.strip().decode("latin-1") for value in _HOST_HEADER.findall(greeting, 0, end.end())}
    # A server takes the host of an absolute URL over the header.
    if not words[1].startswith("/") and "://" in words[1]:
        authorities.add(urlsplit(words[1]).netloc)
    return _only_host(list({split_port(authority.lower())[0] for authority in authorities}))


def _only_host(names: list[str]) -> Host | None:
    if len(names) > 1:
        raise ValueError("the request names more than one host")
    try:
        return canonical_host(names[0]) if names else None
    except ValueError:
        raise ValueError("the request names a malformed host") from None
