"""Hosts in canonical form, so that no comparison can be dodged by spelling."""

import ipaddress
import re

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Host = str | Address

# In a sandbox `localhost` is its own loopback, so the host's needs another name.
HOST_LOOPBACK_NAME = "host.crannog.internal"

_MAX_NAME_LENGTH = 253
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
# The C library reads names such as `127.1` and `0x7f000001` as addresses.
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_WITH_PORT = re.compile(r"\[(.*:.*)\](?::([^:]*))?|([^:]*|.*/[0-9]+):([^:]*)")


def canonical_name(text: str) -> str:
    """Lower case, without the final dot. Raises ValueError for anything but an ASCII host name."""
    name = text.lower().removesuffix(".")
    labels = name.split(".")
    if (
        not text.isascii()
        or len(name) > _MAX_NAME_LENGTH
        or not all(map(_LABEL.fullmatch, labels))
        or _NUMBER.fullmatch(labels[-1])
    ):
        raise ValueError(f"{text[:_MAX_NAME_LENGTH]!r} is not a host name")
    return name


def canonical_address(text: str) -> Address:
    """Without a zone, and IPv4 where the text is IPv4-mapped."""
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def canonical_host(text: str) -> Host:
    try:
        return canonical_name(text)
    except ValueError:
        return canonical_address(text)


def split_port(text: str) -> tuple[str, int | None]:
    """Splits `host`, `host:port`, `[v6]:port` or `network/length:port`."""
    if len(text) > 2 * _MAX_NAME_LENGTH:  # The pattern's time grows with the square of the length.
        raise ValueError("the host is too long")
    match = _WITH_PORT.fullmatch(text)
    if not match:
        return text, None
    host, port = match.group(1, 2) if match[1] else match.group(3, 4)
    if port is None:
        return host, None
    if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        raise ValueError("the port must be a number from 1 to 65535")
    return host, int(port)


def join_port(host: Host, port: int | None) -> str:
    text = f"[{host}]" if isinstance(host, ipaddress.IPv6Address) else str(host)
    return text if port is None else f"{text}:{port}"
