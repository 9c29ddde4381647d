"""Secrets, the services that Crannog knows, and environments."""

from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta

from crannog.model.sandbox import SecretNames, Word

MAX_VALUE_BYTES = 64 * 1024


class Service(NamedTuple):
    """Some clients check how a key starts, so a placeholder has the `prefix` of a real one."""

    hosts: tuple[str, ...]
    env: tuple[str, ...]
    header: str = "Authorization"
    format: str = "Bearer {}"
    prefix: str = ""


SERVICES = {
    "anthropic": Service(("api.anthropic.com",), ("ANTHROPIC_API_KEY",), "x-api-key", "{}", "sk-ant-"),
    "claude": Service(("api.anthropic.com",), ("CLAUDE_CODE_OAUTH_TOKEN",), prefix="sk-ant-oat01-"),
    "openai": Service(("api.openai.com",), ("OPENAI_API_KEY",), prefix="sk-"),
    "codex": Service(("chatgpt.com", "auth.openai.com"), ("CODEX_ACCESS_TOKEN",), prefix="at-"),
    "google": Service(
        ("generativelanguage.googleapis.com",), ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "x-goog-api-key", "{}"
    ),
    "github": Service(
        ("github.com", "api.github.com", "uploads.github.com", "raw.githubusercontent.com"),
        ("GH_TOKEN", "GITHUB_TOKEN"),
    ),
}


def service_called(name: str) -> str | None:
    """By its own name, or by one of its variables."""
    return next((key for key, each in SERVICES.items() if name.lower() == key or name in each.env), None)


class SecretUse(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Where a secret goes. `format` has `{}` or `%s` for the value. A `readable` one is simply a variable."""

    service: Word | None = None
    hosts: Annotated[tuple[str, ...], Meta(max_length=32)] = ()
    env: Annotated[tuple[Word, ...], Meta(max_length=8)] = ()
    header: Word | None = None
    format: Word | None = None
    readable: bool = False
    runners: bool = False  # It may be sent to runners.


class SecretSpec(SecretUse, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """With only a `value`, a secret that exists keeps the rest."""

    value: str

    def __repr__(self) -> str:
        return "<SecretSpec>"


class SecretChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    runners: bool


class SecretInfo(SecretUse, frozen=True, kw_only=True):
    """`scope` is `workspace`, `member NAME` or `sandbox NAME`."""

    name: str
    scope: str
    fingerprint: str
    placeholder: str | None
    updated_at: datetime


class EnvironmentChange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What to add to an environment, and names of either kind to `remove`.

    Of `imported` variables, those that look like credentials become secrets of the environment's own.
    """

    variables: dict[str, str] = {}
    secrets: SecretNames = ()
    imported: Annotated[dict[str, str], Meta(max_length=1000)] = {}
    remove: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()


class EnvironmentInfo(msgspec.Struct, frozen=True):
    name: str
    variables: dict[str, str]
    secrets: tuple[str, ...]
