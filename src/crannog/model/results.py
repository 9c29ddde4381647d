"""What a command gives back."""

from typing import Literal

import msgspec

from crannog.model.commands import ProcessInfo, Reason


class ExecResult(msgspec.Struct, frozen=True):
    """`exit_code` is None only in the partial result that a `CommandError` carries."""

    exit_code: int | None
    stdout_bytes: bytes
    stderr_bytes: bytes
    signal: int | None = None
    reason: Reason | None = None
    dropped_bytes: int = 0
    restarted: bool = False  # The sandbox had been hibernated, so its earlier processes are gone.

    @property
    def success(self) -> bool:
        return self.exit_code == 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    @property
    def truncated(self) -> bool:
        return self.dropped_bytes > 0

    @property
    def out_of_memory(self) -> bool:
        return self.reason == "out_of_memory"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        from crannog.model import notebook

        return notebook.of_command(self)


class OutputEvent(msgspec.Struct, frozen=True):
    """One step of a process's output.

    For `stdout` and `stderr`, `data` is text that never splits a character, and `raw` the exact bytes.
    For `dropped`, `data` counts bytes that are no longer kept. For `exit`, it is the exit code.
    Reading again from `offset` continues just after this event.
    """

    type: Literal["stdout", "stderr", "dropped", "exit"]
    data: str | int
    offset: int
    raw: bytes = b""
    process: ProcessInfo | None = None
