"""A sandbox's skills and MCP servers, inside it."""

from collections.abc import Iterator

from crannog.control.grants.grants import Grants
from crannog.control.guests.errands import Errands
from crannog.control.guests.guests import Guests
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.tools.mcp_calls import McpCalls
from crannog.control.tools.mcp_launch import completed
from crannog.control.tools.mcp_servers import McpServers
from crannog.control.tools.skill_sync import SkillSync
from crannog.control.tools.skills import Skills
from crannog.model.tools import McpServer, SandboxSkill


class Toolbox:
    def __init__(
        self,
        registry: Registry,
        lifecycle: Lifecycle,
        fleet: Fleet,
        guests: Guests,
        grants: Grants,
        errands: Errands,
        skills: Skills,
        servers: McpServers,
    ) -> None:
        self._registry = registry
        self._grants = grants
        self._servers = servers
        self._sync = SkillSync(guests, skills)
        self.mcp = McpCalls(registry, fleet, guests, grants, servers)
        lifecycle.on_destroyed += [self._sync.forget, self.mcp.forget]
        skills.users.append(self._pinned_bundles)

    async def sync_skills(self, entry: Entry) -> None:
        """Into its agent's `skills_directory`. It is called before each start of the agent and each turn."""
        await self._sync.catch_up(entry)

    async def skills_in(self, principal: Principal, reference: str) -> list[SandboxSkill]:
        return await self._sync.describe(self._registry.find(principal, reference))

    def servers_for_agent(self, entry: Entry) -> dict[str, McpServer]:
        """Ready to hand to an agent: with the placeholders of their secrets in `env` and `headers`."""
        servers = self._servers.of(entry.record)
        return {name: completed(name, server, entry.record, self._grants) for name, server in servers.items()}

    def _pinned_bundles(self) -> Iterator[tuple[str, str]]:
        for record in (entry.record for entry in self._registry):
            if record.outfit and record.outfit.toolkit:
                yield from ((record.workspace, each) for each in record.outfit.toolkit.skills.values())
