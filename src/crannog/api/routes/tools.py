"""Routes for skills and MCP servers: the workspace's, and their use in one sandbox."""

from crannog.api.calls.paging import by_name
from crannog.api.calls.route import OPEN, USE, Call, Query, Routes
from crannog.api.routes.sandboxes import SANDBOX
from crannog.control.tools.mcp_calls import naming_refusals
from crannog.model.sandbox import Word
from crannog.model.tools import (
    MCP_SECONDS,
    McpCall,
    McpChange,
    McpResult,
    McpSeconds,
    McpServerInfo,
    McpTool,
    SandboxSkill,
    SkillBundle,
    SkillInfo,
)

routes = Routes()

CHANGE = ("agent.manage",)
LIST = (*USE, *CHANGE)

_ARCHIVE = "application/octet-stream"
_SERVER = "/v1/mcp-servers/{name}"


class ToolsQuery(Query):
    server: Word | None = None
    timeout: McpSeconds = MCP_SECONDS


@routes.add("GET", "/v1/skills", LIST, returns=list[SkillInfo], order=by_name)
async def list_skills(call: Call) -> list[SkillInfo]:
    """List skills."""
    return call.control.skills.select(call.principal)


@routes.add("POST", "/v1/skills", CHANGE, takes=_ARCHIVE, returns=SkillInfo)
async def add_skill(call: Call) -> SkillInfo:
    """Add or replace a skill, from a zip, tar or tar.gz file with a SKILL.md."""
    return await call.control.skills.add(call.principal, call.request.stream())


@routes.add("DELETE", "/v1/skills/{name}", CHANGE, status=204)
async def delete_skill(call: Call) -> None:
    """Delete a skill. It leaves each sandbox at that one's next sync."""
    call.control.skills.delete(call.principal, call.name)


@routes.add("POST", "/v1/skill-bundles", CHANGE, takes=_ARCHIVE, returns=SkillBundle)
async def store_skill_bundle(call: Call) -> SkillBundle:
    """Store a skill's files for an agent's package, which names them by their checksum within the hour."""
    return await call.control.skills.store(call.principal, call.request.stream())


@routes.add("GET", f"{SANDBOX}/skills", OPEN, returns=list[SandboxSkill])
async def sync_sandbox_skills(call: Call) -> list[SandboxSkill]:
    """Bring a sandbox's skills up to date, and list them. To run one, start a command in its `path`."""
    return await call.control.toolbox.skills_in(call.principal, call.sandbox)


@routes.add("GET", "/v1/mcp-servers", LIST, returns=list[McpServerInfo], order=by_name)
async def list_mcp_servers(call: Call) -> list[McpServerInfo]:
    """List MCP servers."""
    return call.control.mcp_servers.select(call.principal)


@routes.add("PUT", _SERVER, CHANGE, body=McpChange, returns=McpServerInfo)
async def set_mcp_server(call: Call) -> McpServerInfo:
    """Add or replace an MCP server. A key in a header becomes a secret, which needs secret.manage."""
    control = call.control
    async with control.changing(call.principal):
        return control.mcp_servers.put(call.principal, call.name, call.body.definition, control.secrets)


@routes.add("DELETE", _SERVER, CHANGE, status=204)
async def delete_mcp_server(call: Call) -> None:
    """Delete an MCP server, and the secrets that were made from its headers."""
    async with call.control.changing(call.principal):
        call.control.mcp_servers.delete(call.principal, call.name, call.control.secrets)
    await call.control.toolbox.mcp.close_removed()


@routes.add("GET", f"{SANDBOX}/mcp/tools", OPEN, query=ToolsQuery, returns=list[McpTool], waits=True)
async def list_mcp_tools(call: Call) -> list[McpTool]:
    """List the tools of a sandbox's MCP servers, or of one."""
    control, query = call.control, call.query
    async with naming_refusals(control.network_log, call.principal, call.sandbox):
        return await control.toolbox.mcp.tools(call.principal, call.sandbox, query.server, query.timeout)


@routes.add("POST", f"{SANDBOX}/mcp/calls", OPEN, body=McpCall, returns=McpResult, waits=True, routine=True)
async def call_mcp_tool(call: Call) -> McpResult:
    """Call a tool of one of a sandbox's MCP servers, from inside that sandbox."""
    async with naming_refusals(call.control.network_log, call.principal, call.sandbox):
        return await call.control.toolbox.mcp.call(call.principal, call.sandbox, call.body)
