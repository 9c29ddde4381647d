"""`crannog login` and `logout`."""

from __future__ import annotations

import json
import os
import platform
import sys
import time
from typing import IO, Any

import click

from crannog.cli.display import json_option, show_json
from crannog.cli.messages import printable, say
from crannog.model.errors import InvalidRequestError, UnreachableError
from crannog.model.home import local_home
from crannog.sdk.client import Client, key_in_environment
from crannog.sdk.outage import lost
from crannog.sdk.saved_login import Login, forget_login, save_login
from crannog.sdk.server import Address, Server, read_authority
from crannog.sdk.sync.api import Api

_INVITATION = "/join#"
_MAX_KEY = 4096
_ANSWER_SECONDS = 20


@click.command()
@click.argument("url", metavar="[URL | INVITATION]", required=False)
@click.option(
    "--key-file", type=click.File(errors="replace"), help="Read the key from a file; - is standard input."
)
@click.option("--key", "--api-key", help="The key. Other users of this machine can see a command line.")
@click.option("--ca", type=click.Path(dir_okay=False), help="Trust this authority for the server.")
@json_option
def login(url: str | None, key_file: IO[str] | None, key: str | None, ca: str | None, as_json: bool) -> None:
    """Log in to a server, or say who you are there.

    An invitation link needs no key. Else it comes from an option, CRANNOG_API_KEY, standard input or
    a prompt. Afterwards, `crannog --cloud VERB` acts on that server.

    \b
      crannog login https://crannog.example.com
      crannog login 'https://crannog.example.com/join#TOKEN'
    """
    if key is not None and key_file:
        raise click.UsageError("Give either --key or --key-file.")
    given = key_file.read(_MAX_KEY) if key_file else key
    if url is None:
        if given is not None or ca:
            raise click.UsageError("Say which server: `crannog login URL`.")
        return _show(_identity(Client.cloud()), as_json)
    base, invited, token = url.strip().partition(_INVITATION)
    if invited and (given is not None or not token):
        raise click.UsageError("An invitation link ends with its token, and needs no key.")
    address, home = Address(base if "://" in base else f"https://{base}"), local_home()
    authority = read_authority(ca) if ca else None
    if invited:
        os.makedirs(home, mode=0o700, exist_ok=True)  # It works once, so fail before it is used up.
        key = _join(Client.of_server(Server(address, None, authority), home), token)
        save_login(home, Login(address.url, key, authority))
    else:
        key = _ask_for_key(address) if given is None else given
        if not (key := key.strip()):
            raise InvalidRequestError("No key was given.", "Use --key-file, or an invitation link.")
    identity = _identity(Client.of_server(Server(address, key, authority), home))
    if not invited:
        save_login(home, Login(address.url, key, authority))
    _show(identity, as_json)
    for name, saved in (("CRANNOG_URL", address.url), ("CRANNOG_API_KEY", key)):
        if os.environ.get(name, "").rstrip("/") not in ("", saved):
            say(f"{name} is set, and wins over this login")
    return None


@click.command()
def logout() -> None:
    """Forget the saved login. The key stays valid until it is revoked."""
    if not forget_login(local_home()):
        say("you were not logged in")


def _ask_for_key(address: Address) -> str:
    if key := key_in_environment(address.url):
        return key
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(f"Key for {address.url}", hide_input=True, err=True))
    return sys.stdin.buffer.readline(_MAX_KEY).decode(errors="replace") if sys.stdin else ""


def _join(client: Client, token: str) -> str:
    body = json.dumps({"token": token, "name": platform.node() or "login"}).encode()
    return str(_ask(client, "POST", "/v1/join", body, expecting="key")["key"])


def _identity(client: Client) -> dict[str, Any]:
    return {"url": client.url} | _ask(client, "GET", "/v1/me", expecting="member")


def _ask(client: Client, method: str, path: str, body: bytes = b"", *, expecting: str) -> dict[str, Any]:
    """The address is new, so anything may be listening there."""
    try:
        reply = Api(client).call(method, path, body, deadline=time.monotonic() + _ANSWER_SECONDS)
    except TimeoutError as error:
        raise lost(client, error) from None
    if not isinstance(reply, dict) or expecting not in reply:
        raise UnreachableError(f"{client.url} does not answer as Crannog does.", "Check the address.")
    return reply


def _show(identity: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return show_json(identity)
    line = "Logged in to {url} as {member} ({role}) in the workspace {workspace}.".format_map(identity)
    expiry = f" The key expires at {identity['expires_at']}." if identity.get("expires_at") else ""
    return click.echo(printable(line + expiry))
