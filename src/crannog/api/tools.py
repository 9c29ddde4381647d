"""Routes for skills and MCP servers: the workspace's, and their use in one sandbox."""

from crannog.api.paging import by_name
from crannog.api.route import USE, Call, Routes
from crannog.model.tools import SkillBundle, SkillInfo

routes = Routes()

CHANGE = ("agent.manage",)
LIST = (*USE, *CHANGE)

_ARCHIVE = "application/octet-stream"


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
