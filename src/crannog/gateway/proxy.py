"""The host's own upstream proxy, as HTTPS_PROXY, HTTP_PROXY and NO_PROXY describe it."""

import asyncio
import base64
import contextlib
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from crannog.gateway.names import Host, canonical_host, join_port
from crannog.gateway.rules import Rule, parse_rule
from crannog.gateway.streams import readable

_MAX_REPLY_BYTES = 16 * 1024
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")


@dataclass(frozen=True)
class Proxy:
    host: Host
    port: int
    authorization: str = field(repr=False)

    async def open_tunnel(self, stream: socket.socket, host: Host, port: int) -> None:
        """Turns a connection to the proxy into one to the host."""
        target = join_port(host, port)
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self.authorization}\r\n"
        await asyncio.get_running_loop().sock_sendall(stream, request.encode())
        status = _STATUS_LINE.match(await _read_head(stream))
        if not status:
            raise ConnectionError("the upstream proxy's reply is not HTTP")
        if not status[1].startswith(b"2"):
            raise ConnectionError(f"the upstream proxy answered {status[1].decode()}")


class ProxySettings:
    def __init__(self, environ: Mapping[str, str]) -> None:
        def setting(name: str) -> str:
            return environ.get(name, environ.get(name.upper(), ""))

        self._http = setting("http_proxy")
        self._https = setting("https_proxy")
        entries = setting("no_proxy").replace(",", " ").split()
        self._exempts_all = "*" in entries
        self._exempt = [rule for entry in entries for rule in _exemptions(entry)]

    def proxy_for(self, host: Host, port: int) -> Proxy | None:
        url = self._http if port == 80 else self._https
        if not url or self._exempts_all or any(rule.covers(host, port) for rule in self._exempt):
            return None
        return _parse_proxy(url)


def _exemptions(entry: str) -> list[Rule]:
    """An entry of NO_PROXY stands for a host and everything under it, or for a range."""
    entry = entry.lstrip("*.")
    rules = []
    for text in (entry, f"**.{entry}"):
        with contextlib.suppress(ValueError):
            rules.append(parse_rule(text))
    return rules


def _parse_proxy(url: str) -> Proxy:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = canonical_host(parts.hostname or ""), parts.port or 80
    except ValueError:
        # The URL may hold a password, so no message quotes it.
        raise ConnectionError("the upstream proxy's URL is malformed") from None
    if parts.scheme != "http":
        raise ConnectionError("the upstream proxy must be an http:// one")
    if parts.username is None:
        return Proxy(host, port, "")
    credentials = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
    return Proxy(host, port, f"Proxy-Authorization: Basic {credentials.decode()}\r\n")


async def _read_head(stream: socket.socket) -> bytes:
    """Leaves unread whatever follows the head: a server that speaks first may be right behind it."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        await readable(stream)
        waiting = stream.recv(_MAX_REPLY_BYTES, socket.MSG_PEEK)
        if not waiting or len(head) > _MAX_REPLY_BYTES:
            raise ConnectionError("the upstream proxy's reply is cut short or too large")
        wanted, end, _ = (head + waiting).partition(b"\r\n\r\n")
        head += stream.recv(len(wanted + end) - len(head))
    return head
