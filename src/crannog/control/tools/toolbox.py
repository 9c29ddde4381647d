"""A sandbox's skills and MCP servers, inside it."""

from crannog.control.errands import Errands
from crannog.control.grants import Grants
from crannog.control.guests import Guests
from crannog.control.lifecycle import Lifecycle
from crannog.control.registry import Entry, Registry
from crannog.control.tools.mcp_servers import McpServers
from crannog.control.tools.skills import Skills
from crannog.model.tools import McpServer
from crannog.providers.base import Provider


class Toolbox:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        provider: Provider,
        guests: Guests,
        grants: Grants,
        errands: Errands,
        skills: Skills,
        servers: McpServers,
    ) -> None:
        self._servers = servers

    async def sync_skills(self, entry: Entry) -> None:
        """Into its agent's `skills_directory`. It is called before each start of the agent and each turn."""

    def servers_for_agent(self, entry: Entry) -> dict[str, McpServer]:
        """Ready to hand to an agent: with the placeholders of their secrets in `env` and `headers`."""
        return self._servers.of(entry.record)
