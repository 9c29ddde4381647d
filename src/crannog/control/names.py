"""Ids and names of records."""

import re
import secrets
from typing import Any

from crannog.control.principal import Principal
from crannog.model.errors import InvalidRequestError

NODE = "local"

_ID = re.compile(r"(sb|snap|ses)-[0-9a-f]{12}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def new_id(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(6)}"


def check_name(name: str) -> None:
    if _ID.fullmatch(name):
        raise InvalidRequestError(f"{name!r} cannot be a name, because it looks like an id.")
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{name!r} cannot be a name.",
            "Use up to 63 letters, digits, dots, dashes and underscores, with a letter or digit first.",
        )


def stamp(principal: Principal, name: str, now: float, record_id: str | None = None) -> dict[str, Any]:
    """The fields that every record has."""
    return {
        "id": record_id or secrets.token_hex(8),
        "workspace": principal.workspace,
        "owner": principal.member,
        "node": NODE,
        "name": name,
        "created_at": now,
    }
