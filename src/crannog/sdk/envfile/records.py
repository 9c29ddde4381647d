"""What is remembered of a project. It is under the Crannog home, which no sandbox can be given."""

import contextlib
import os
from typing import Generic, Literal, TypeVar

import msgspec

from crannog.model.whole_file import write_durably

T = TypeVar("T")


class Approval(msgspec.Struct, frozen=True):
    """The digest of the plan that the user saw and approved."""

    plan: str
    covers_host_commands: bool


class Progress(msgspec.Struct, frozen=True):
    """Written only after a stage has succeeded. `teardown` is the digest of the approved preRemove."""

    sandbox: str
    stage: Literal["set up", "finished"]
    recipe: str
    teardown: str | None
    has_reach: bool


class Record(Generic[T]):
    def __init__(self, home: str, identity: str, kind: type[T]) -> None:
        self._path = os.path.join(home, "envfiles", f"{identity}.{kind.__name__.lower()}")
        self._kind = kind

    def read(self) -> T | None:
        try:
            with open(self._path, "rb") as file:
                return msgspec.json.decode(file.read(), type=self._kind)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def write(self, value: T) -> None:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        write_durably(self._path, msgspec.json.encode(value))

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
