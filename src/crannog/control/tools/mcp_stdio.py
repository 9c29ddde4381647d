"""An MCP server that is a process in a sandbox. Each call reads its output, so nothing runs between calls."""

import asyncio
import contextlib
import json
import secrets
import signal
from collections.abc import AsyncGenerator
from typing import cast

from crannog.control.guests.errands import ending_of
from crannog.control.guests.guests import Guests
from crannog.control.guests.process_link import MAX_LINE, ProcessLink
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry
from crannog.control.tools.mcp_replies import Message
from crannog.model.commands import ProcessInfo
from crannog.model.errors import CommandError, ConflictError, ProcessNotFoundError, TooLargeError, cut_off
from crannog.model.tools import McpServer

_SHOWN_ERRORS = 1000
_PARTING_SECONDS = 1


class StdioTransport:
    def __init__(self, name: str, server: McpServer, entry: Entry, guests: Guests, fleet: Fleet) -> None:
        self.version: str | None = None
        self._name, self._server, self._entry = name, server, entry
        self._guests, self._fleet = guests, fleet
        self._process_id: str | None = None
        self._writing = asyncio.Lock()
        self._has_half_a_line = False

    def knows(self, tool: str) -> bool:
        return True

    def admit(self, tool: str, schema: Message) -> bool:
        return True

    async def is_open(self) -> bool:
        is_torn = self._has_half_a_line and not self._writing.locked()
        try:
            return not is_torn and (await self._link().ask("describe", wait=False)).exit_code is None
        except ProcessNotFoundError:
            return False

    async def open(self) -> None:
        """One that an earlier daemon started is ended, since its definition and its state are unknown."""
        record, stem = self._entry.record, f"mcp-{self._name}"
        owner = Principal(record.workspace, record.owner)
        for process in await self._guests.call(owner, record.id, "processes", {}, list[ProcessInfo]):
            if process.exit_code is None and process.id.rpartition("-")[0] == stem:
                await ProcessLink(self._fleet, record.id, process.id).signal(signal.SIGKILL)
        self._process_id, self._has_half_a_line = f"{stem}-{secrets.token_hex(4)}", False
        request = {"id": self._process_id, "command": self._server.command, "env": self._server.env}
        await self._guests.call(
            owner, record.id, "start", request | {"stdin": True, "background": True}, ProcessInfo
        )

    async def exchange(self, request: Message) -> AsyncGenerator[bytes, None]:
        link = self._link()
        offset = (await link.ask("describe", wait=False)).output_bytes if self.version else 0
        await self.send(request)
        lines = cast("AsyncGenerator[tuple[bytes, int], None]", link.lines(offset))
        try:
            async with contextlib.aclosing(lines):
                async for line, _ in lines:
                    yield line
        except TooLargeError:
            raise TooLargeError(
                f"The MCP server {self._name} sent a message of more than {MAX_LINE >> 20} MiB."
            ) from None
        if link.ending and link.ending.reason == "stopped":
            raise cut_off()
        ending = (link.ending and ending_of(link.ending)) or "exited"
        errors = link.errors.decode(errors="replace").strip()[-_SHOWN_ERRORS:]
        raise CommandError(
            f"The MCP server {self._name} {ending} before it answered" + (f": {errors}" if errors else "."),
            f"`crannog logs {self._entry.record.name} {link.process_id}` shows all that it wrote.",
        )

    async def send(self, message: Message) -> None:
        # Each call under way sees a request of the server's, and would answer it.
        once_as = None if "method" in message else f"answer {message['id']!r}"[:200]
        async with self._writing:
            if self._has_half_a_line:
                raise CommandError(f"The MCP server {self._name} has stopped reading.", "Try again.")
            self._has_half_a_line = True
            with contextlib.suppress(ConflictError):  # It has ended, and its output says why.
                await self._link().write(json.dumps(message).encode() + b"\n", once_as)
            self._has_half_a_line = False

    async def close(self) -> None:
        """As the protocol says: the end of its input, and then ever stronger signals."""
        if not self._process_id:
            return
        link = self._link()
        for step in (link.end_input, lambda: link.signal(signal.SIGTERM)):
            with contextlib.suppress(TimeoutError, ConflictError):
                async with asyncio.timeout(_PARTING_SECONDS):
                    await step()
                    await link.ask("describe", wait=True)
                    return
        await link.signal(signal.SIGKILL)

    def _link(self) -> ProcessLink:
        assert self._process_id
        return ProcessLink(self._fleet, self._entry.id, self._process_id)
