"""One cell's way through a kernel's process. Nothing that comes back is trusted."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncGenerator
from typing import Annotated, Literal, cast

import msgspec

from crannog.control.guests import untrusted_json
from crannog.control.guests.errands import ending_of
from crannog.control.guests.process_link import ProcessLink
from crannog.model import codec
from crannog.model.commands import ProcessInfo
from crannog.model.errors import CommandError, ConflictError, CrannogError, TooLargeError
from crannog.model.interpreter import CodeEnding, CodeError, CodeEvent, CodeResult, CodeSpec

# As inside/bridge.py and inside/jupyter_link.py exit.
NO_SUCH_LANGUAGE = 64
_IGNORED_INTERRUPT = 75

_MAX_READ = (
    96 << 20
)  # The bridge writes a third of this for a cell, and one that was given up may come first.
_MAX_LINES = 2_000_000  # Likewise.
_PATIENCE_SECONDS = 30  # Past a timeout, which the bridge keeps.


class _Message(msgspec.Struct):
    type: Literal["start", "stdout", "stderr", "result", "timeout", "end"]
    text: str = ""
    result: CodeResult | None = None
    error: CodeError | None = None
    count: int | None = None
    dropped_bytes: Annotated[int, msgspec.Meta(ge=0)] = 0


class Exchange:
    """`ending` stays None if the process ended first, or did not answer in time."""

    def __init__(self, link: ProcessLink) -> None:
        self.link = link
        self.has_started = self.timed_out = False
        self.ending: CodeEnding | None = None
        self._id = secrets.token_hex(4)

    async def run(
        self, spec: CodeSpec, variables: dict[str, str], offset: int, preload: tuple[str, ...] | None = None
    ) -> AsyncGenerator[CodeEvent]:
        """With `preload`, it only prepares the kernel, and is not counted as a cell."""
        request = {"code": spec.source, "timeout": spec.timeout, "env": spec.env, "as_data": spec.as_data}
        await self._send(**request, variables=variables, preload=preload or (), silent=preload is not None)
        deadline = (
            asyncio.get_running_loop().time() + spec.timeout + _PATIENCE_SECONDS if spec.timeout else None
        )
        prefix, dropped, count = f"{self._id} ".encode(), 0, 0
        lines = cast("AsyncGenerator[tuple[bytes, int]]", self.link.lines(offset))
        async with contextlib.aclosing(lines):
            while line := await self._next(lines, deadline):
                if line[1] - offset > _MAX_READ or (count := count + 1) > _MAX_LINES:
                    raise TooLargeError("The kernel wrote more than a cell may.", "Restart its context.")
                if not count % 256:
                    await asyncio.sleep(0)  # A kernel that always has more must not have the loop to itself.
                if not line[0].startswith(prefix):
                    continue
                if not (message := _parsed(line[0][len(prefix) :])):
                    dropped += len(line[0])
                elif message.type == "start":
                    self.has_started = True
                    yield CodeEvent("start")
                elif message.type == "timeout":
                    self.timed_out = True
                elif message.type == "end":
                    dropped += message.dropped_bytes
                    self.ending = CodeEnding(message.error, message.count, dropped, self.timed_out)
                    return
                elif message.type != "result" or message.result:
                    yield CodeEvent(message.type, message.text, message.result)

    async def give_up(self) -> None:
        with contextlib.suppress(CrannogError, TimeoutError):  # The next cell interrupts it too.
            await asyncio.wait_for(self._send(), _PATIENCE_SECONDS)

    async def _next(
        self, lines: AsyncGenerator[tuple[bytes, int]], deadline: float | None
    ) -> tuple[bytes, int] | None:
        try:
            async with asyncio.timeout_at(deadline):
                return await anext(lines, None)
        except TimeoutError:
            self.timed_out = True
            return None

    async def _send(self, **request: object) -> None:
        line = json.dumps({"id": self._id, **request})
        with contextlib.suppress(ConflictError):  # It has ended, and its output says how.
            await self.link.write(f"\n{line}\n".encode())  # An earlier line may have been left unfinished.


def _parsed(text: bytes) -> _Message | None:
    """None if it holds too many values."""
    try:
        value = untrusted_json.parse(text)
    except TooLargeError:
        return None
    except ValueError:
        value = None
    try:
        return codec.convert(value, _Message)
    except CrannogError:
        raise CommandError("The kernel sent a malformed message.", "Restart its context.") from None


def fate_of(process: ProcessInfo | None) -> str:
    """Completes "The kernel ..."."""
    if not process or process.reason == "stopped":
        return "ended when the sandbox was hibernated"
    if process.reason == "out_of_memory":
        return "ran out of memory"
    if process.reason == "killed":
        return "was ended by a restart or deletion of its context"
    if process.exit_code == _IGNORED_INTERRUPT:
        return "was ended because a cell ignored an interrupt"
    return ending_of(process) or "exited"
