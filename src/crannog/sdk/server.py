"""A team's server: its address, the key for it, and whom to trust for its certificate."""

from __future__ import annotations

import re

from crannog.model.errors import InvalidRequestError, from_os_error

TYPE_CHECKING = False
if TYPE_CHECKING:
    import os
    import ssl
    from collections.abc import Callable

    from crannog.sdk.connection import ServerConnection

# urllib.parse takes longer to import than a command takes to run, and lets spaces and passwords through.
_URL = re.compile(r"(?ai)(https?)://([\w.-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?((?:/[\w.~%+@=,:-]+)*)/*")
_PORTS = {"http": 80, "https": 443}


class Address:
    """`url` is the same for every way to write one address."""

    def __init__(self, url: str) -> None:
        match = _URL.fullmatch(url.strip())
        if not match or not 0 < int(match[3] or 1) < 1 << 16:
            shown = re.sub(r"[^/]*@|[#?].*", "...", url)  # Those parts may be secret.
            raise InvalidRequestError(
                f"{shown!r} is not a server's address.", "Write it as https://HOST[:PORT][/PREFIX]."
            )
        scheme, host, self.prefix = match[1].lower(), match[2].lower(), match[4]
        self.host = host.strip("[]")
        self.port = int(match[3] or _PORTS[scheme])
        self.is_tls = scheme == "https"
        self.host_and_port = host if self.port == _PORTS[scheme] else f"{host}:{self.port}"
        self.url = f"{scheme}://{self.host_and_port}{self.prefix}"
        if not self.is_tls and self.host != "localhost" and not is_loopback(self.host):
            raise InvalidRequestError(
                f"{self.url} is plain HTTP to another machine, so anyone on the way could read your key.",
                "Use https, or a tunnel to 127.0.0.1.",
            )


class Server:
    def __init__(self, address: Address, key: str | None, authority: str | None) -> None:
        """`authority` is the PEM to trust in place of the system's."""
        if key and not (key.isascii() and key.isprintable() and " " not in key):
            raise InvalidRequestError("The API key holds a space or a character that no key has.")
        self.address = address
        self.key = key
        self.authority = authority
        self.headers = f"host: {address.host_and_port}\r\n"
        self.headers += f"authorization: Bearer {key}\r\n" if key else ""
        self.has_answered = False  # Until then, a failure more likely means a wrong address than an outage.
        self.on_connection: Callable[[ServerConnection], None] = lambda _: None
        self._context: ssl.SSLContext | None = None

    def tls_context(self) -> ssl.SSLContext:
        if not self._context:
            import ssl

            try:
                self._context = ssl.create_default_context(cadata=self.authority)
            except (ssl.SSLError, ValueError):
                raise InvalidRequestError("The authority's file holds no valid certificate.") from None
        return self._context


def is_loopback(host: str) -> bool:
    first, *rest = host.split(".")
    is_number = len(rest) == 3 and all(part.isdigit() for part in rest)
    return host == "::1" or (first == "127" and is_number)


def read_authority(path: str | os.PathLike[str]) -> str:
    """Only the certificates, since the file may also hold a private key."""
    try:
        with open(path, encoding="ascii", errors="ignore") as file:
            found = re.findall(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", file.read())
    except OSError as error:
        raise from_os_error(error) from None
    if not found:
        raise InvalidRequestError(f"{path} holds no certificate in PEM form.")
    return "\n".join(found)
