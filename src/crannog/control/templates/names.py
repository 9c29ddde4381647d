"""A template's default tag is the profile of its name, and any other is the profile `NAME.TAG`."""

import hashlib
import re

from crannog.model.errors import InvalidRequestError

DEFAULT_TAG = "default"

_MAX_NAME = 63
_WORD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


def split_name(reference: str) -> tuple[str, str | None]:
    """Of `[team/]name[:tag]`. A workspace sees only its own templates, so the team says nothing."""
    name, colon, tag = reference.partition(":")
    return _checked(name.rpartition("/")[2], "the name of a template"), check_tag(tag) if colon else None


def check_tag(tag: str) -> str:
    return _checked(tag, "a tag")


def profile_name(template: str, tag: str | None) -> str:
    name = template if tag in (None, DEFAULT_TAG) else f"{template}.{tag}"
    if len(name) <= _MAX_NAME:
        return name
    return f"{name[: _MAX_NAME - 13]}.{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def _checked(word: str, what: str) -> str:
    if not _WORD.fullmatch(word):
        raise InvalidRequestError(
            f"{word[:200]!r} cannot be {what}.",
            "Use up to 128 letters, digits, dots, dashes and underscores, with a letter or digit first.",
        )
    return word
