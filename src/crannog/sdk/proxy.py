"""The proxy on the way to a server, as HTTPS_PROXY and NO_PROXY describe it."""

from __future__ import annotations

import os

from crannog.model.errors import InvalidRequestError
from crannog.sdk.server import Address, is_loopback


class Proxy:
    """`request` asks it for a tunnel to the server, inside which TLS keeps the key from it."""

    def __init__(self, url: str, server: Address) -> None:
        from base64 import b64encode
        from urllib.parse import unquote, urlsplit

        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self.host, self.port = parts.hostname or "", parts.port or 80
        except ValueError:
            raise _unusable() from None
        if parts.scheme != "http" or not self.host:
            raise _unusable()
        target = f"[{server.host}]:{server.port}" if ":" in server.host else f"{server.host}:{server.port}"
        self.request = f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n".encode()
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self.request += b"proxy-authorization: Basic %s\r\n" % b64encode(login)
        self.request += b"\r\n"

    def __str__(self) -> str:
        return f"the proxy {self.host}:{self.port}"


def proxy_for(server: Address) -> Proxy | None:
    """The loopback, and so all plain HTTP, is reached directly."""
    url = os.environ.get("https_proxy", os.environ.get("HTTPS_PROXY"))
    if not url or server.host == "localhost" or is_loopback(server.host):
        return None
    from urllib.request import proxy_bypass

    return None if proxy_bypass(f"{server.host}:{server.port}") else Proxy(url, server)


def _unusable() -> InvalidRequestError:
    """It does not quote the URL, which may hold a password."""
    return InvalidRequestError(
        "HTTPS_PROXY is not of the form http://[USER:PASSWORD@]HOST[:PORT].",
        "Mend it, or list the server in NO_PROXY.",
    )
