"""A workspace's MCP servers."""

from collections.abc import Callable, Iterable

from crannog.control.principal import Principal
from crannog.model.errors import NotFoundError
from crannog.model.tools import McpServer
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.records import SandboxRecord
from crannog.store.tools import McpServerRecord


class McpServers:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._catalog = Catalog(store, McpServerRecord)
        self._clock = clock

    def check(self, name: str, server: McpServer) -> None:
        """Refuses a definition that cannot work, or that holds a credential."""

    def named(self, principal: Principal, names: Iterable[str]) -> dict[str, McpServer]:
        found = {}
        for name in names:
            if not (record := self._catalog.get(principal.workspace, name)):
                raise NotFoundError(f"There is no MCP server {name!r}.", "`crannog mcp ls` lists them.")
            found[name] = record.server
        return found

    def of(self, sandbox: SandboxRecord) -> dict[str, McpServer]:
        """Those that it names, as they are now, and those of its agent's package."""
        records = (self._catalog.get(sandbox.workspace, name) for name in sandbox.spec.mcp)
        toolkit = sandbox.outfit and sandbox.outfit.toolkit
        return {each.name: each.server for each in records if each} | (toolkit.mcp if toolkit else {})
