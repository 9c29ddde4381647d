"""Work in one sandbox that shares a deadline and a log, and ends at its first failure."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from crannog.control.guests.errands import MAX_OUTPUT, Errands
from crannog.control.sandboxes.registry import Entry
from crannog.model.errors import CrannogError, UnsupportedError


class StepFailure(Exception):
    """Its text goes on from a subject, as "exited with 1" does."""


class Script:
    def __init__(self, errands: Errands, entry: Entry, seconds: float) -> None:
        self.log = ""
        self.on_output: Callable[[bytes], None] | None = None
        self._errands = errands
        self._entry = entry
        self._deadline = seconds and time.monotonic() + seconds

    def show(self, step: str) -> None:
        self.log = f"{self.log}$ {step}\n"[-MAX_OUTPUT:]

    async def run(self, step: str | list[str], *, quiet: bool = False, **details: Any) -> str:
        # With -e, a step of several lines fails at the first that does.
        command = f"set -e\n{step}" if isinstance(step, str) else step
        on_output = None if quiet else self.on_output
        outcome = await self._errands.run(self._entry, command, self._time_left(), on_output, **details)
        if outcome.failure or not quiet:
            self.log = f"{self.log}{outcome.output}"[-MAX_OUTPUT:]
        if outcome.failure:
            raise StepFailure(outcome.failure)
        return outcome.output

    async def unpack(self, archive: AsyncIterator[bytes], path: str, user: str | None) -> None:
        try:
            async with asyncio.timeout(self._time_left() or None):
                await self._errands.on_files(self._entry, "upload", archive, path=path, name="", user=user)
        except TimeoutError:
            raise StepFailure("took too long") from None
        except CrannogError as error:
            raise StepFailure(f"could not copy ({error.message.rstrip('.')})") from None

    async def superuser(self) -> str | None:
        """Where sandboxes have a single user, that one owns every file."""
        try:
            await self._errands.on_files(self._entry, "stat", path="/", user="root")
        except UnsupportedError:
            return None
        return "root"

    def _time_left(self) -> float:
        return self._deadline and max(self._deadline - time.monotonic(), 0.001)
