"""OpenSSH's ProxyCommand: carries its bytes to the API and back.

It is a program of its own, `HOME SIDE HOST`, because every connection waits for what it imports.
"""

from __future__ import annotations

import gc
import os
import re
import sys

from crannog.cli.messages import name_cloud_in_hints, show_error
from crannog.model.errors import CrannogError, InvalidRequestError, UnreachableError, from_os_error
from crannog.sdk.client import Client
from crannog.sdk.tunnel import carry_descriptors, open_tunnel

SUFFIX = ".crannog"
HOST_KEY_ALIAS = "crannog"

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
_HOST = re.compile(rf"({_NAME}?)(?:\.(local|cloud))?{re.escape(SUFFIX)}")
_HOST_KEY = re.compile(rb"(ssh-ed25519 [A-Za-z0-9+/]{68})\r\n")
_MAX_KNOWN_KEYS = 200


def known_hosts_file(home: str) -> str:
    return os.path.join(home, "ssh_known_hosts")


def host_of(sandbox: str, side: str) -> str:
    if not re.fullmatch(_NAME, sandbox):
        raise InvalidRequestError(f"{sandbox!r} cannot be the name of a sandbox.", "`crannog ls` lists them.")
    return f"{sandbox}.{side}{SUFFIX}"


def carry(home: str, default_side: str, host: str) -> None:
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
        gc.enable()
        carry_descriptors(tunnel)


def _client(home: str, side: str) -> Client:
    if side == "local":
        return Client(home=home)
    from crannog.sdk.saved_login import cloud_url

    name_cloud_in_hints()
    return Client(cloud_url(home), home=home)


def _trust(home: str, key: str) -> None:
    """The API's connection vouches for the key. It is appended, since others may be connecting too."""
    line = f"{HOST_KEY_ALIAS} {key}\n".encode()
    os.makedirs(home, mode=0o700, exist_ok=True)
    with open(known_hosts_file(home), "a+b") as file:
        file.seek(0)
        if line not in (known := file.readlines()):
            if len(known) >= _MAX_KNOWN_KEYS:
                file.truncate(0)
            file.write(line)


def main() -> None:
    gc.disable()  # Until the imports are done.
    try:
        carry(*sys.argv[1:])
    except CrannogError as error:
        show_error(error)
    except OSError as error:
        show_error(from_os_error(error))
    except KeyboardInterrupt:
        pass
    else:
        os._exit(0)
    os._exit(1)  # A thread may still be reading standard input.


if __name__ == "__main__":
    main()
