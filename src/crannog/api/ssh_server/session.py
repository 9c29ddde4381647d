"""A session channel: a command, a shell or SFTP."""

import asyncio
import contextlib
import os
import secrets
import signal
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any, cast

import asyncssh

from crannog.api.ssh_server.flow import Flow
from crannog.api.ssh_server.visit import Visit
from crannog.model import wire
from crannog.model.commands import CommandSpec, ProcessInfo, check_command, check_environment
from crannog.model.errors import CrannogError, cut_off
from crannog.providers.guest_client import validated

_OWN_FAILURE = 255  # As ssh has it.
_MAX_CELLS = 10_000


class Session(Flow, asyncssh.SSHServerSession[bytes]):
    channel: "asyncssh.SSHServerChannel[bytes]"

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit)
        self._id = f"ssh-{secrets.token_hex(6)}"
        self._task: asyncio.Task[None] | None = None
        self._has_terminal = False
        self._orders: dict[tuple[str, int], dict[str, int]] = {}  # A repeat takes the place of the last.
        self._has_orders = asyncio.Event()

    def pty_requested(self, term_type: str, term_size: object, term_modes: Mapping[int, int]) -> bool:
        self._has_terminal = True
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        work = self._serve_files if self.channel.get_subsystem() else self._run_command
        self._task = self.visit.run(self._finish(work))

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._has_terminal:
            self._orders["resize", 0] = self._terminal()
            self._has_orders.set()

    def signal_received(self, name: str) -> None:
        if number := signal.Signals.__members__.get(f"SIG{name}"):
            self._orders["signal", number] = {"signal": int(number)}
            self._has_orders.set()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._task:
            self._task.cancel()  # That closes its stream, at which the guest hangs up on the command.

    async def _finish(self, work: Callable[[], Awaitable[int]]) -> None:
        code = _OWN_FAILURE
        try:
            code = await work()
        except CrannogError as error:
            self._say(f"{error.message} {error.hint or ''}".strip())
        except BrokenPipeError:
            pass
        finally:
            self.channel.exit(code)

    async def _serve_files(self) -> int:
        visit = self.visit
        visit.audit("ssh_files", user=visit.user)
        opening = visit.control.guests.open(visit.principal, visit.sandbox, "sftp", {"user": visit.user})
        with await opening as stream:
            requests = visit.run(self.copy_to(stream))
            try:
                await self.copy_from(stream)
                return 0 if self._has_input_ended else _OWN_FAILURE
            finally:
                requests.cancel()
                await asyncio.wait([requests])  # It must let go of the stream before that is closed.

    async def _run_command(self) -> int:
        visit, request = self.visit, self._request()
        visit.audit(
            "ssh_command" if request["command"] else "ssh_shell", user=visit.user, command=request["command"]
        )
        batches = visit.control.guests.stream(visit.principal, visit.sandbox, "login", request)
        helpers: list[asyncio.Task[None]] = []
        try:
            async with contextlib.aclosing(cast("AsyncGenerator[list[wire.Frame]]", batches)):
                async for frames in batches:
                    helpers = helpers or [visit.run(self._feed()), visit.run(self._pass_on_orders())]
                    for kind, data in frames:
                        if kind <= wire.STDERR:
                            is_stderr = kind == wire.STDERR
                            await self.write(
                                bytes(data), asyncssh.EXTENDED_DATA_STDERR if is_stderr else None
                            )
        finally:
            for helper in helpers:
                helper.cancel()
        return self._exit_code(validated(data, ProcessInfo))

    def _request(self) -> dict[str, Any]:
        command = self.channel.get_command() or None
        env = {"TERM": term} if (term := self.channel.get_terminal_type()) else {}
        for name, value in self.channel.get_environment_bytes().items():
            env[os.fsdecode(name)] = os.fsdecode(value)
        check_environment(env)
        if command:
            check_command(CommandSpec(command))
        terminal = self._terminal() if self._has_terminal else None
        request = {"id": self._id, "command": command, "user": self.visit.user}
        return request | {"env": env, "stdin": True, "terminal": terminal}

    def _terminal(self) -> dict[str, int]:
        cols, rows, _, _ = self.channel.get_terminal_size()
        return {"rows": min(rows or 24, _MAX_CELLS), "cols": min(cols or 80, _MAX_CELLS)}

    def _exit_code(self, process: ProcessInfo) -> int:
        if process.reason == "stopped" or process.exit_code is None:
            raise cut_off()
        if process.reason and process.reason != "killed":
            self._say(f"The command ended: {process.reason.replace('_', ' ')}.")
        return process.exit_code

    async def _feed(self) -> None:
        visit, chunks = self.visit, self.read()
        request = {"id": self._id, "close": not self._has_terminal}  # As with sshd, a terminal gets no EOF.
        with contextlib.suppress(CrannogError):
            await visit.control.guests.call(visit.principal, visit.sandbox, "input", request, object, chunks)
        async for _ in chunks:  # The command has closed its input, which must not hold up the client.
            pass

    async def _pass_on_orders(self) -> None:
        visit = self.visit
        while await self._has_orders.wait():
            self._has_orders.clear()
            orders, self._orders = self._orders, {}
            for (operation, _), details in orders.items():
                with contextlib.suppress(CrannogError):
                    request = {"id": self._id, **details}
                    await visit.control.guests.call(
                        visit.principal, visit.sandbox, operation, request, object
                    )

    def _say(self, message: str) -> None:
        line = f"crannog: {message}" + ("\r\n" if self._has_terminal else "\n")
        with contextlib.suppress(BrokenPipeError):
            self.channel.write_stderr(line.encode(errors="backslashreplace"))
