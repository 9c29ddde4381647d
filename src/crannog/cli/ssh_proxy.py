"""OpenSSH's ProxyCommand: carries its bytes to the API and back."""

from __future__ import annotations

import os
import re
import sys

from crannog.cli.ssh_config import HOST_KEY_ALIAS, SUFFIX, known_hosts_file
from crannog.model.errors import InvalidRequestError, UnreachableError
from crannog.sdk.client import Client
from crannog.sdk.tunnel import carry_descriptors, open_tunnel

SIDES = ("local", "cloud")

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
_HOST = re.compile(rf"({_NAME}?)(?:\.({'|'.join(SIDES)}))?{re.escape(SUFFIX)}")
_HOST_KEY = re.compile(rb"(ssh-ed25519 [A-Za-z0-9+/]{68})\r\n")
_MAX_KNOWN_KEYS = 200


def host_of(sandbox: str, side: str) -> str:
    if not re.fullmatch(_NAME, sandbox):
        raise InvalidRequestError(f"{sandbox!r} cannot be the name of a sandbox.", "`crannog ls` lists them.")
    return f"{sandbox}.{side}{SUFFIX}"


def carry(host: str, home: str, default_side: str) -> None:
    from websockets.exceptions import ConnectionClosed

    found = _HOST.fullmatch(host)
    if not found:
        raise InvalidRequestError(f"{host!r} does not name a sandbox.", f"Write it as NAME{SUFFIX}.")
    with open_tunnel(_client(home, found[2] or default_side), f"/v1/sandboxes/{found[1]}/ssh") as tunnel:
        try:
            greeting = tunnel.recv(decode=False)
        except ConnectionClosed:
            greeting = b""
        key = _HOST_KEY.match(greeting)
        if not key:
            raise UnreachableError("The server sent no SSH host key.")
        _trust(home, key[1].decode())  # ssh reads the file only once it has heard from the server.
        sys.stdout.buffer.write(greeting[key.end() :])
        sys.stdout.buffer.flush()
        carry_descriptors(tunnel)


def _client(home: str, side: str) -> Client:
    if side == "local":
        return Client(home=home)
    from crannog.sdk.saved_login import cloud_url

    return Client(cloud_url(home), home=home)


def _trust(home: str, key: str) -> None:
    """The API's connection vouches for the key. It is appended, since others may be connecting too."""
    file, line = known_hosts_file(home), f"{HOST_KEY_ALIAS} {key}"
    known = file.read_text().splitlines() if file.exists() else []
    if line not in known:
        os.makedirs(home, mode=0o700, exist_ok=True)
        with file.open("a" if len(known) < _MAX_KNOWN_KEYS else "w") as output:
            output.write(f"{line}\n")
