"""What may be an MCP server's definition. No message here quotes a value, which may be a key."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from crannog.control.tools import literal_keys
from crannog.gateway.names import Host, canonical_host
from crannog.model import codec
from crannog.model.commands import CommandSpec, check_command
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.tools import McpServer

_MAX_DEFINITION = 64 << 10
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")  # Agents make it a part of each tool's name.
_HEADER = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,99}")
_OWN_HEADERS = re.compile(
    r"host|connection|upgrade|transfer-encoding|content-(length|type)|accept(-encoding)?|last-event-id"
    r"|mcp-(session-id|protocol-version|method|name)",
    re.IGNORECASE,
)


class Address(NamedTuple):
    is_tls: bool
    host: Host
    port: int
    authority: str
    target: str

    @property
    def is_in_sandbox(self) -> bool:
        return self.host == "localhost" if isinstance(self.host, str) else self.host.is_loopback


def address_of(url: str) -> Address:
    try:
        parts = urlsplit(url)
        host, is_tls = canonical_host(parts.hostname or ""), parts.scheme == "https"
        port = (443 if is_tls else 80) if parts.port is None else parts.port
        is_v6 = isinstance(host, ipaddress.IPv6Address) and not host.is_loopback
        if parts.scheme not in ("http", "https") or not re.fullmatch("[!-~]+", url) or is_v6 or not port:
            raise ValueError
    except ValueError:
        raise InvalidRequestError(
            "That cannot be an MCP server's URL.",
            "Write it in ASCII, like https://example.com/mcp, with a name or an IPv4 address.",
        ) from None
    return Address(
        is_tls, host, port, parts.netloc, (parts.path or "/") + f"?{parts.query}" * bool(parts.query)
    )


def check_form(name: str, server: McpServer) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            "That cannot be an MCP server's name.",
            "Use up to 48 letters, digits, dashes and underscores, with a letter or digit first.",
        )
    if len(codec.encode(server)) > _MAX_DEFINITION:
        raise TooLargeError(f"The MCP server {name} takes more than {_MAX_DEFINITION >> 10} KiB to define.")
    if bool(server.command) == (server.url is not None):
        raise InvalidRequestError(f"The MCP server {name} needs either a command or a URL.")
    if server.headers if server.command else server.env:
        raise InvalidRequestError(
            f"The MCP server {name} cannot have that: variables are for a command, and headers for a URL."
        )
    if server.url is None:
        return check_command(CommandSpec(list(server.command), env=server.env))
    address_of(server.url)
    return check_headers(server.headers)


def check_headers(headers: dict[str, str]) -> None:
    if len({header.lower() for header in headers}) < len(headers):
        raise InvalidRequestError("A header is given twice.")
    for header, value in headers.items():
        if not _HEADER.fullmatch(header):
            raise InvalidRequestError("A header's name has only letters, digits, dashes and underscores.")
        if _OWN_HEADERS.fullmatch(header):
            raise InvalidRequestError(f"The header {header} is the MCP client's to set.")
        if not re.fullmatch("[!-~]([ -~]*[!-~])?", value):
            raise InvalidRequestError(
                f"The header {header} must be one line of ASCII, with no space around it."
            )


def refuse_literal_keys(name: str, server: McpServer) -> None:
    for variable, value in server.env.items():
        if literal_keys.is_key(variable, value):
            raise _holds_key(name, f"the variable {variable}", _storing(name, f"--env {variable}"))
    if position := literal_keys.key_among(server.command):
        hint = f"{_storing(name, '--env KEY')} An argument '${{KEY}}' stands for it."
        raise _holds_key(name, f"argument {position} of its command", hint)
    if server.url is None:
        return
    store = f"Store it with `crannog secret set {name} --host {address_of(server.url).host}"
    for header, value in server.headers.items():
        if literal_keys.is_key(header, value):
            hint = f"{store} --header {header}`, and give the server that secret. It is sent over HTTPS only."
            raise _holds_key(name, f"the header {header}", hint)
    if literal_keys.url_has_key(server.url):
        hint = (
            f"{store}`, and give the server that secret, to have it sent in a header. If it must be in"
            " the URL, store it with --readable --env KEY, and write ${KEY} there. Sandboxes can read that."
        )
        raise _holds_key(name, "its URL", hint)


def _storing(name: str, option: str) -> str:
    return (
        f"Store it with `crannog secret set {name} {option} --host HOST`, or with --readable if it goes in no"
        " HTTPS header, and give the server that secret."
    )


def _holds_key(name: str, place: str, hint: str) -> InvalidRequestError:
    return InvalidRequestError(f"The MCP server {name} seems to have a credential in {place}.", hint)
