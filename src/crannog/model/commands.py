"""Commands, and the processes that they become."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.sandbox import PathText, Seconds, Word

ProcessId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]
Cells = Annotated[int, Meta(ge=1, le=10_000)]

# Why a process ended, where that was not its own doing.
Reason = Literal["timeout", "killed", "stopped", "out_of_memory", "out_of_disk", "out_of_pids"]

_MAX_ENVIRONMENT = 512 * 1024
_MAX_ARGUMENT = 128 * 1024 - 1  # The kernel's MAX_ARG_STRLEN.


class Terminal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rows: Cells = 24
    cols: Cells = 80


class CommandSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`command` is a shell line or an argument list. Sending the same `id` again starts nothing new."""

    command: str | list[str]
    id: ProcessId | None = None
    cwd: PathText | None = None
    env: dict[str, str] = {}
    user: Word | None = None
    timeout: Seconds | None = None
    stdin: bool = False
    terminal: Terminal | None = None
    background: bool = False
    restart: bool = False


class ProcessInfo(msgspec.Struct, frozen=True):
    """`exit_code` is None while it runs, and 128 plus the number after a signal."""

    id: str
    pid: int
    command: list[str]
    terminal: bool
    background: bool
    started_at: datetime
    output_bytes: int
    exit_code: int | None = None
    signal: int | None = None
    reason: Reason | None = None


class OutputStart(msgspec.Struct, frozen=True):
    """Opens an output stream. `dropped` bytes before `offset` were asked for and are no longer kept."""

    id: str
    offset: int
    dropped: int
    end: int


class Signal(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    signal: Annotated[int, Meta(ge=1, le=64)] = 9


def check_environment(env: dict[str, str]) -> None:
    if sum(len(name) + len(value) + 2 for name, value in env.items()) > _MAX_ENVIRONMENT:
        raise TooLargeError(
            f"The variables come to more than {_MAX_ENVIRONMENT >> 10} KiB.", "Put some in a file."
        )
    for name, value in env.items():
        if not name or "=" in name or "\0" in name:
            raise InvalidRequestError(f"{name!r} cannot be the name of a variable.")
        _check_argument(f"{name}={value}", f"The variable {name}")


def check_command(spec: CommandSpec) -> None:
    arguments = [spec.command] if isinstance(spec.command, str) else spec.command
    if not arguments or not arguments[0]:
        raise InvalidRequestError("The command is empty.")
    for argument in arguments:
        _check_argument(argument, "An argument of the command")
    check_environment(spec.env)


def _check_argument(text: str, what: str) -> None:
    if "\0" in text:
        raise InvalidRequestError(f"{what} holds a NUL character.")
    try:
        size = len(text.encode(errors="surrogateescape"))
    except UnicodeEncodeError:
        raise InvalidRequestError(f"{what} is not valid text.") from None
    if size > _MAX_ARGUMENT:
        raise TooLargeError(
            f"{what} is longer than the 128 KiB that Linux allows.", "Put it in a file, or send it as stdin."
        )
