"""Joins this terminal or these pipes to a command in a sandbox."""

from __future__ import annotations

import contextlib
import os
import select
import signal
from collections.abc import Iterator

from crannog.cli.messages import say
from crannog.model import wire
from crannog.model.errors import CrannogError, cut_off
from crannog.model.whole_file import write_all
from crannog.sdk.client import default_client
from crannog.sdk.sync.api import Api
from crannog.sdk.sync.streams import Output

TIMED_OUT = 124
# As the sandbox numbers them. Windows has neither.
_SIGKILL, _SIGPIPE = 9, 13

_ENDINGS = {
    "timeout": "the command ran past its timeout, and was killed",
    "out_of_memory": "the sandbox ran out of memory; try a larger --size or --memory",
    "out_of_disk": "the command was killed for filling the disk; remove files, or try a larger --disk",
    "out_of_pids": "the sandbox reached its limit of processes; try a larger --pids",
}


def run_command(sandbox: str, spec: wire.Json, *, stdin: bool, tty: bool) -> int | None:
    """Its exit code, or None if the user detached."""
    api = Api(default_client())
    if not tty:
        output = Output.of_new_command(api, sandbox, spec, _standard_input() if stdin else None)
        return follow(output)
    from crannog.cli.running import terminal

    spec = spec | {"terminal": terminal.size(), "background": True}
    spec["env"] = terminal.variables() | spec.get("env", {})
    if os.isatty(0):
        return terminal.interact(api, sandbox, Output.of_new_command(api, sandbox, spec, None))
    return follow(Output.of_new_command(api, sandbox, spec, _standard_input() if stdin else None))


def follow(output: Output) -> int:
    with _forwarding_signals(output):
        try:
            copy_output(output)
        except BrokenPipeError:  # As in a local pipeline, the writer ends with its reader.
            output.signal(_SIGPIPE)
            return 128 + _SIGPIPE
    return exit_code(output)


def copy_output(output: Output) -> None:
    for kind, data in output:
        write_all(1 if kind == wire.DATA else 2, data)
    if output.dropped:
        say(f"{output.dropped:,} bytes of earlier output are no longer kept")


def exit_code(output: Output) -> int:
    reason = output.ending.get("reason")
    if reason == "stopped":
        raise cut_off()
    if reason in _ENDINGS:
        say(_ENDINGS[reason])
    return TIMED_OUT if reason == "timeout" else int(output.ending["exit_code"])


def _standard_input() -> Iterator[bytes]:
    while True:
        try:
            if not (chunk := os.read(0, wire.CHUNK)):
                return
            yield chunk
        except BlockingIOError:  # Whoever shares it may have made it non-blocking.
            select.select([0], [], [])


@contextlib.contextmanager
def _forwarding_signals(output: Output) -> Iterator[None]:
    """The first Ctrl+C or SIGTERM is passed on. A second kills. A caller may keep SIGTERM for itself."""
    received: list[int] = []

    def forward(number: int, _frame: object) -> None:
        received.append(number)
        try:
            output.signal(number if len(received) == 1 else _SIGKILL)
        except CrannogError as error:
            raise KeyboardInterrupt from error

    numbers = (
        [signal.SIGINT] if callable(signal.getsignal(signal.SIGTERM)) else [signal.SIGINT, signal.SIGTERM]
    )
    earlier = {number: signal.signal(number, forward) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
