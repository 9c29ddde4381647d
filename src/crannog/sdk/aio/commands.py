"""The part of a sandbox's handle that runs commands and code."""

from __future__ import annotations

import contextlib
import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from crannog.model import codec, errors
from crannog.model.commands import ProcessInfo
from crannog.model.interpreter import CodeEvent, CodeSpec, ContextInfo, Execution
from crannog.model.results import ExecResult, OutputEvent
from crannog.model.units import Duration, parse_duration
from crannog.sdk.aio import interpreter
from crannog.sdk.aio.api import AsyncApi
from crannog.sdk.aio.process import AsyncProcess, body_of, collect, events
from crannog.sdk.aio.streams import AsyncOutput, new_process_id
from crannog.sdk.arguments import Data
from crannog.sdk.command import Command, LocalPath, command_spec
from crannog.sdk.paths import process_path, sandbox_path


class AsyncCommands:
    def __init__(self, api: AsyncApi, sandbox_id: str) -> None:
        self.id = sandbox_id
        self._api = api
        self._path = sandbox_path(sandbox_id)

    async def exec(
        self,
        command: Command,
        *,
        cwd: LocalPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        stdin: Data | None = None,
        timeout: Duration | None = None,
    ) -> ExecResult:
        """Runs a shell line or an argument list to its end. A non-zero exit is a result, not an error."""
        output = self._run(command_spec(command, cwd, env, user, timeout), stdin)
        try:
            return await collect(output)
        except BaseException as error:
            if not isinstance(error, Exception):  # Ctrl+C or cancellation: nobody wants the result any more.
                with contextlib.suppress(errors.CrannogError):
                    await output.signal(9)
            raise

    def exec_stream(
        self,
        command: Command,
        *,
        cwd: LocalPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        stdin: Data | None = None,
        timeout: Duration | None = None,
    ) -> AsyncIterator[OutputEvent]:
        """As `exec`, in events. The command starts with the iteration, and goes on if that is given up."""
        return events(self._run(command_spec(command, cwd, env, user, timeout), stdin))

    async def spawn(
        self,
        command: Command,
        *,
        pty: bool | tuple[int, int] = False,
        restart: bool = False,
        cwd: LocalPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        timeout: Duration | None = None,
    ) -> AsyncProcess:
        """Starts a command with its input open. `pty` gives it a terminal, of (rows, columns) if a pair.

        With `restart`, it is started again, under the same id, when the sandbox wakes with only its files.
        """
        spec = command_spec(command, cwd, env, user, timeout)
        spec |= {"id": new_process_id(), "stdin": True, "background": True, "restart": restart}
        if pty:
            spec["terminal"] = {} if pty is True else {"rows": pty[0], "cols": pty[1]}
        return self._handle(
            await self._api.call(
                "POST", f"{self._path}/processes", json.dumps(spec).encode(), repeatable=True
            )
        )

    async def run_code(
        self,
        source: str,
        *,
        context: ContextInfo | str | None = None,
        language: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: Duration | None = None,
        on_output: Callable[[CodeEvent], object] | None = None,
        as_data: bool = False,
    ) -> Execution:
        """Runs a cell on a Jupyter kernel that keeps its state. An exception in it is a result."""
        seconds = None if timeout is None else parse_duration(timeout)
        context_id = None if context is None else interpreter.id_of(context)
        spec = CodeSpec(source, context_id, language, dict(env or {}), seconds, as_data)
        return await interpreter.run_code(self._api, self.id, spec, on_output)

    async def processes(self) -> list[AsyncProcess]:
        """The commands that run or ran lately, oldest first."""
        return [self._handle(item) for item in await self._api.call("GET", f"{self._path}/processes")]

    async def process(self, process_id: str) -> AsyncProcess:
        return self._handle(await self._api.call("GET", process_path(self.id, process_id)))

    def _run(self, spec: dict[str, Any], stdin: Data | None) -> AsyncOutput:
        return AsyncOutput.of_new_command(self._api, self.id, spec, None if stdin is None else body_of(stdin))

    def _handle(self, described: object) -> AsyncProcess:
        return AsyncProcess(self._api, self.id, codec.convert(described, ProcessInfo))
