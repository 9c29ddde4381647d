"""Routes for agents."""

from crannog.api.calls.paging import by_name
from crannog.api.calls.route import OPEN, USE, Call, Routes
from crannog.api.routes.sandboxes import SANDBOX
from crannog.model.agents import (
    Activation,
    AgentInfo,
    AgentLaunch,
    AgentSpec,
    LaunchRequest,
    Package,
    RevisionInfo,
)

routes = Routes()

AGENT = "/v1/agents/{name}"
CHANGE = ("agent.manage",)


@routes.add("GET", "/v1/agents", (*USE, *CHANGE), returns=list[AgentInfo], order=by_name)
async def list_agents(call: Call) -> list[AgentInfo]:
    """List agents: built-in, added and managed."""
    return call.control.agents.select(call.principal)


@routes.add("GET", AGENT, (*USE, *CHANGE), returns=AgentInfo)
async def get_agent(call: Call) -> AgentInfo:
    """Describe an agent."""
    return call.control.agents.describe(call.principal, call.name)


@routes.add("PUT", AGENT, CHANGE, body=AgentSpec, returns=AgentInfo)
async def add_agent(call: Call) -> AgentInfo:
    """Declare an agent, or replace its declaration."""
    call.control.agents.add(call.principal, call.name, call.body)
    return call.control.agents.describe(call.principal, call.name)


@routes.add("DELETE", AGENT, CHANGE, status=204)
async def remove_agent(call: Call) -> None:
    """Remove an added agent with its install, or a retired one with its revisions."""
    call.control.agents.remove(call.principal, call.name)
    await call.control.installs.forget(call.principal.workspace, call.name)


@routes.add("POST", f"{AGENT}/revisions", CHANGE, body=Package, returns=RevisionInfo, status=201)
async def deploy_agent(call: Call) -> RevisionInfo:
    """Make the next revision of a managed agent. It is not activated."""
    return call.control.agents.deploy(call.principal, call.name, call.body)


@routes.add(
    "GET",
    f"{AGENT}/revisions",
    (*USE, *CHANGE),
    returns=list[RevisionInfo],
    order=lambda item: f"{item.revision:010}",
)
async def list_revisions(call: Call) -> list[RevisionInfo]:
    """List a managed agent's revisions, oldest first."""
    return call.control.agents.revisions(call.principal, call.name)


@routes.add("POST", f"{AGENT}/activate", CHANGE, body=Activation, returns=RevisionInfo)
async def activate_agent(call: Call) -> RevisionInfo:
    """Point a managed agent at one of its revisions."""
    return call.control.agents.activate(call.principal, call.name, call.body.revision)


@routes.add("POST", f"{AGENT}/retire", CHANGE, status=204)
async def retire_agent(call: Call) -> None:
    """Let nothing new start with a managed agent."""
    call.control.agents.retire(call.principal, call.name)


@routes.add("POST", f"{SANDBOX}/agent", OPEN, body=LaunchRequest, returns=AgentLaunch)
async def prepare_agent(call: Call) -> AgentLaunch:
    """Save a restore point, bring skills up to date, and get the command that starts the sandbox's agent."""
    return await call.control.launcher.in_terminal(call.principal, call.sandbox, call.body.arguments)
