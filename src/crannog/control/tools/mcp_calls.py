"""Calls from outside to the MCP servers of a sandbox."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import NamedTuple

from crannog.control.grants.grants import Grants
from crannog.control.grants.network_log import NetworkLog
from crannog.control.guests.guests import Guests
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.tools.mcp_client import McpClient
from crannog.control.tools.mcp_http import HttpTransport
from crannog.control.tools.mcp_launch import completed
from crannog.control.tools.mcp_servers import McpServers
from crannog.control.tools.mcp_stdio import StdioTransport
from crannog.model.errors import (
    CapacityError,
    CommandError,
    CommandTimeoutError,
    NotFoundError,
    UnreachableError,
)
from crannog.model.network import allow_command
from crannog.model.tools import McpCall, McpResult, McpServer, McpTool

MAX_CALLS = 128  # At once, in one sandbox.

_SHOWN_RULES = 8


class _Connected(NamedTuple):
    server: McpServer
    client: McpClient


class McpCalls:
    def __init__(
        self, registry: Registry, fleet: Fleet, guests: Guests, grants: Grants, servers: McpServers
    ) -> None:
        self._registry = registry
        self._fleet = fleet
        self._guests = guests
        self._grants = grants
        self._servers = servers
        self._connected: dict[str, dict[str, _Connected]] = {}  # By sandbox, and then by name.
        self._calls: Counter[str] = Counter()

    def forget(self, entry: Entry) -> None:
        self._connected.pop(entry.id, None)

    async def tools(
        self, principal: Principal, reference: str, server: str | None, timeout: float
    ) -> list[McpTool]:
        """Of one server, or of all."""
        entry = self._registry.find(principal, reference)

        async def listed(name: str) -> list[McpTool]:
            async with self._using(principal, entry, name, timeout) as client:
                return await client.tools()

        names = [server] if server else self._servers.of(entry.record)
        tools: list[McpTool] = []
        for outcome in await asyncio.gather(*map(listed, names), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            tools += outcome
        return tools

    async def call(self, principal: Principal, reference: str, call: McpCall) -> McpResult:
        entry = self._registry.find(principal, reference)
        async with self._using(principal, entry, call.server, call.timeout) as client:
            return await client.call(call.tool, call.arguments)

    async def close_removed(self) -> None:
        """Ends what is left of servers that were deleted. A sandbox that sleeps is not woken for it."""
        closing = []
        for sandbox_id, connected in self._connected.items():
            if entry := self._registry.get(sandbox_id):
                removed = [connected.pop(name) for name in connected.keys() - self._servers.of(entry.record)]
                is_running = entry.record.status == "running"
                closing += [each.client.close() for each in removed if is_running or each.server.command]
        await asyncio.gather(*closing)

    @contextlib.asynccontextmanager
    async def _using(
        self, principal: Principal, entry: Entry, name: str, timeout: float
    ) -> AsyncIterator[McpClient]:
        await self._guests.wake(principal, entry.id)
        if self._calls[entry.id] >= MAX_CALLS:
            raise CapacityError(f"The sandbox has {MAX_CALLS} MCP calls under way, and takes no more.")
        self._calls[entry.id] += 1
        entry.transfers += 1  # A pause would leave the call hanging.
        try:
            async with asyncio.timeout(timeout):
                yield await self._client(entry, name)
        except TimeoutError:
            raise CommandTimeoutError(f"The MCP server {name} did not answer within {timeout:g} s.") from None
        finally:
            entry.transfers -= 1
            self._calls -= Counter([entry.id])
            if entry.is_over:
                self.forget(entry)
            elif entry.record.status == "running":
                self._registry.note_use(entry)

    async def _client(self, entry: Entry, name: str) -> McpClient:
        servers = self._servers.of(entry.record)
        if name not in servers:
            others = f"It has {', '.join(servers)}. " if servers else ""
            raise NotFoundError(
                f"The sandbox {entry.record.name} has no MCP server {name!r}.",
                f"{others}A sandbox gets those that --mcp names when it is made.",
            )
        server = completed(name, servers[name], entry.record, self._grants)
        connected = self._connected.setdefault(entry.id, {})
        earlier = connected.get(name)
        if earlier and earlier.server == server:
            return earlier.client
        client = McpClient(
            name,
            HttpTransport(name, server, entry, self._guests)
            if server.url
            else StdioTransport(name, server, entry, self._guests, self._fleet),
        )
        connected[name] = _Connected(server, client)
        if earlier:
            await earlier.client.close()
        return client


@contextlib.asynccontextmanager
async def naming_refusals(log: NetworkLog, principal: Principal, reference: str) -> AsyncIterator[None]:
    """If the block fails after a refusal of the gateway's, the error says how to allow that."""
    began = datetime.now(UTC)
    try:
        yield
    except (UnreachableError, CommandError) as error:
        events = await log.events(principal, reference)
        if not (refused := [each for each in events if not each.allowed and each.last_seen >= began]):
            raise
        last = refused[-1]
        facts = "; ".join(filter(None, (last.reason, last.rule, last.detail)))
        hint = f"The gateway did not connect it to {last.host}: {facts}."
        if rules := list(dict.fromkeys(rule for each in refused for rule in each.missing))[:_SHOWN_RULES]:
            hint = f"To allow what was blocked: {allow_command(rules, '--sandbox', last.sandbox)}"
        raise type(error)(error.message, hint) from None
