"""What `crannog login` keeps: one server's address, the key for it, and its private authority."""

from __future__ import annotations

import json
import os

from crannog.model.errors import UnauthenticatedError, from_os_error
from crannog.model.whole_file import write_durably

HOW_TO_LOG_IN = "Run `crannog login URL`, or set CRANNOG_URL and CRANNOG_API_KEY."


class Login:
    def __init__(self, url: str, key: str, authority: str | None = None) -> None:
        self.url = url
        self.key = key
        self.authority = authority


def read_login(home: str) -> Login | None:
    try:
        with open(_path(home), "rb") as file:
            login = Login(**json.load(file))
        if not all(isinstance(part, str) for part in (login.url, login.key, login.authority or "")):
            raise TypeError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os_error(error) from None
    except (ValueError, TypeError):
        raise UnauthenticatedError(f"{_path(home)} is damaged.", "`crannog logout` removes it.") from None
    return login


def save_login(home: str, login: Login) -> None:
    os.makedirs(home, mode=0o700, exist_ok=True)
    write_durably(_path(home), json.dumps(vars(login)).encode())


def forget_login(home: str) -> bool:
    try:
        os.unlink(_path(home))
    except FileNotFoundError:
        return False
    return True


def cloud_url(home: str) -> str:
    if url := os.environ.get("CRANNOG_URL"):
        return url
    if login := read_login(home):
        return login.url
    raise UnauthenticatedError("You are not logged in to a server.", HOW_TO_LOG_IN)


def _path(home: str) -> str:
    return os.path.join(home, "login.json")
