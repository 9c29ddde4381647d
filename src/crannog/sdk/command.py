"""Turns a command, in any of its convenient forms, into the API's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from crannog.model.errors import InvalidRequestError
from crannog.model.units import Duration, parse_duration

LocalPath = str | os.PathLike[str]
Command = str | Sequence[LocalPath]


def command_spec(
    command: Command,
    cwd: LocalPath | None,
    env: Mapping[str, str] | None,
    user: str | int | None,
    timeout: Duration | None,
) -> dict[str, Any]:
    spec: dict[str, Any] = {
        "command": command if isinstance(command, str) else [_text(part) for part in command]
    }
    if cwd is not None:
        spec["cwd"] = os.fspath(cwd)
    if env:
        spec["env"] = {name: _text(value) for name, value in env.items()}
    if user is not None:
        spec["user"] = str(user)
    if timeout is not None:
        spec["timeout"] = parse_duration(timeout)
    return spec


def _text(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise InvalidRequestError(f"Arguments and variables must be text, not {value!r}.")
    return os.fsdecode(value)
