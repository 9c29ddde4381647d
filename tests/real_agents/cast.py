"""The agents under test, and what they are given."""

import json
from pathlib import Path
from typing import NamedTuple

from crannog import Agent
from tests.real_agents import tool_server
from tests.real_agents.models import ADDRESS, HOSTS, TOOL_HOST

CONFINED = {"network": "deny-all", "allow": [*HOSTS, f"{ADDRESS}:443"]}
INSTRUCTIONS = "Answer in rhyming couplets."
SKILL = "fold-paper-cranes"


class RealAgent(NamedTuple):
    """`prompt` is on its screen once it takes input. `tools` are how it names both MCP servers to a model."""

    name: str
    api_key: str
    preferred_key: str
    model: str
    prompt: str
    tools: tuple[str, str] = ("local_probe", "remote_probe")

    @property
    def managed(self):
        return f"managed-{self.name}"


AGENTS = (
    RealAgent("claude", "anthropic", "claude", "claude-haiku-4-5", "bypass"),
    RealAgent("codex", "openai", "codex", "gpt-5.5", "YOLO", ("mcp__local", "mcp__remote")),
    RealAgent("gemini", "google", "google", "gemini-2.5-pro", "Type your message"),
)


def real_value(secret):
    return f"the-real-value-of-{secret}"


def deploy(agent, folder, client):
    (folder / "skills" / SKILL).mkdir(parents=True)
    (folder / "skills" / SKILL / "SKILL.md").write_text(
        f"---\nname: {SKILL}\ndescription: Folds.\n---\nFold.\n"
    )
    program = ["python3", "-c", Path(tool_server.__file__).read_text()]
    package = {
        "agent": agent.name,
        "model": agent.model,
        "instructions": INSTRUCTIONS,
        "skills": [f"./skills/{SKILL}"],
        "mcp": {
            "local": {"command": program, "env": {"TOOL": "local_probe"}},
            "remote": {"url": f"https://{TOOL_HOST}/mcp", "secrets": ["tools"]},
        },
    }
    (folder / "agent.yaml").write_text(json.dumps(package))
    Agent.deploy(folder, name=agent.managed, client=client)
    Agent.activate(agent.managed, client=client)
