"""Credentials for a registry, found where `docker login` leaves them."""

import base64
import os

import msgspec

from crannog.model.errors import InvalidRequestError, from_os_error
from crannog.model.images import Login
from crannog.model.references import DOCKER_HUB, parse_registry

_HUB_KEY = "https://index.docker.io/v1/"
_TOKEN_USER = "<token>"
_HELPER_SECONDS = 60  # It may ask for a key ring's password.


class _Entry(msgspec.Struct):
    auth: str | None = None
    username: str | None = None
    password: str | None = None
    identitytoken: str | None = None


class _Config(msgspec.Struct, rename="camel"):
    auths: dict[str, _Entry] | None = None
    creds_store: str | None = None
    cred_helpers: dict[str, str] | None = None


class _Answer(msgspec.Struct, rename="pascal"):
    username: str = ""
    secret: str = ""


def docker_login(registry: str) -> Login | None:
    """The registry's own helper comes first, then the store, then the file. No error quotes any of them."""
    path = os.path.join(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")
    try:
        with open(path, "rb") as file:
            config = msgspec.json.decode(
                file.read().removeprefix(b"\xef\xbb\xbf").strip() or b"{}", type=_Config
            )
        helpers = (name for key, name in (config.cred_helpers or {}).items() if _is_for(key, registry))
        helper = next(helpers, config.creds_store)
        entries = (entry for key, entry in (config.auths or {}).items() if _is_for(key, registry))
        logins = (_login_in(entry, registry) for entry in entries)
        return (_ask(helper, registry) if helper else None) or next(filter(None, logins), None)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os_error(error) from None
    except InvalidRequestError:
        raise
    except ValueError:
        raise InvalidRequestError(f"{path} is malformed.", "Mend it, or run `docker login` again.") from None


def _is_for(key: str, registry: str) -> bool:
    """A key may be a URL."""
    try:
        return parse_registry(key.rpartition("://")[2].partition("/")[0]) == registry
    except InvalidRequestError:
        return False


def _login_in(entry: _Entry, registry: str) -> Login | None:
    username, password = entry.username or "", entry.password or ""
    if entry.auth:
        username, _, password = base64.b64decode(entry.auth + "==").decode().partition(":")
    return (
        Login(registry, username, password, entry.identitytoken or "")
        if password or entry.identitytoken
        else None
    )


def _ask(helper: str, registry: str) -> Login | None:
    import shutil  # Most pulls ask no helper, and need not wait for these to load.
    import subprocess

    program = f"docker-credential-{helper}"
    hint = "Mend that, or point DOCKER_CONFIG at a directory whose config.json does not name it."
    if not (found := shutil.which(program)):
        raise InvalidRequestError(f"Docker's configuration names {program}, which is not on the PATH.", hint)
    server = _HUB_KEY if registry == DOCKER_HUB else registry
    try:
        done = subprocess.run(
            [found, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
        if done.returncode and b"credentials not found" in done.stdout + done.stderr:
            return None
        done.check_returncode()
        answer = msgspec.json.decode(done.stdout, type=_Answer)
    except (subprocess.SubprocessError, ValueError):
        raise InvalidRequestError(f"`{program} get` failed for {server}.", hint) from None
    if answer.username == _TOKEN_USER:
        return Login(registry, identity_token=answer.secret)
    return Login(registry, answer.username, answer.secret) if answer.secret else None
