"""The command that starts a sandbox's agent, in a terminal or for a session."""

import json
from collections.abc import Sequence
from typing import Literal

from crannog.control.agents.installs import home_of, needs_install
from crannog.control.grants.grants import Grants
from crannog.control.guests.guests import Guests
from crannog.control.principal import Principal
from crannog.control.sandboxes.registry import Entry, Registry
from crannog.control.snapshots.restore_points import RestorePoints
from crannog.control.tools.toolbox import Toolbox
from crannog.model.agents import AgentLaunch
from crannog.model.errors import ConflictError, UnsupportedError
from crannog.model.tools import McpServer

# The gateway can sign HTTPS, and not SSH, so remotes of that form are sent the other way.
_PRELUDE = """set -e
[ -z "$AGENT_HOME" ] || PATH=$AGENT_HOME/bin:$PATH
if command -v git >/dev/null && ! grep -qs 'git@github.com:' ~/.gitconfig ~/.config/git/config; then
    for form in git@github.com: ssh://git@github.com/ ssh://git@ssh.github.com:443/; do
        git config --global --add url.https://github.com/.insteadOf "$form" || true
    done
fi
if [ -n "$CRANNOG_INSTRUCTIONS" ]; then
    mkdir -p "$(dirname "$HOME/$CRANNOG_INSTRUCTIONS_FILE")"
    printf '%s\\n' "$CRANNOG_INSTRUCTIONS" >"$HOME/$CRANNOG_INSTRUCTIONS_FILE"
fi
unset CRANNOG_INSTRUCTIONS CRANNOG_INSTRUCTIONS_FILE
"""


class Launcher:
    def __init__(
        self,
        registry: Registry,
        guests: Guests,
        grants: Grants,
        toolbox: Toolbox,
        restore_points: RestorePoints,
    ) -> None:
        self._registry = registry
        self._guests = guests
        self._grants = grants
        self._toolbox = toolbox
        self._restore_points = restore_points

    async def in_terminal(
        self, principal: Principal, reference: str, arguments: Sequence[str]
    ) -> AgentLaunch:
        entry = self._registry.find(principal, reference)
        if not (outfit := entry.record.outfit):
            raise ConflictError(f"The sandbox {entry.record.name} was made without an agent.")
        if not outfit.spec.terminal:
            raise UnsupportedError(
                f"The agent {outfit.name} has no `terminal` command.",
                f"`crannog session start {outfit.name}` talks to it.",
            )
        self._grants.require_key(entry.record, outfit)
        await self._guests.wake(principal, entry.id)
        await self._restore_points.save(entry)
        await self._toolbox.sync_skills(entry)
        launch = launch_of(entry, "terminal", [*outfit.spec.terminal, *arguments])
        servers = self._toolbox.servers_for_agent(entry)
        launch.env["CRANNOG_MCP"] = json.dumps({name: _as_config(each) for name, each in servers.items()})
        return launch


def launch_of(entry: Entry, mode: Literal["terminal", "acp"], argv: Sequence[str]) -> AgentLaunch:
    outfit = entry.record.outfit
    assert outfit
    spec = outfit.spec
    env = {"CRANNOG_AGENT_MODE": mode, "CRANNOG_MODEL": outfit.model or ""}
    if needs_install(outfit):
        env["AGENT_HOME"] = home_of(outfit)
    if outfit.instructions and spec.instructions_file:
        env["CRANNOG_INSTRUCTIONS"] = outfit.instructions
        env["CRANNOG_INSTRUCTIONS_FILE"] = spec.instructions_file.removeprefix("~/")
    script = f'{_PRELUDE}{spec.prepare}\nexec "$@"'
    return AgentLaunch(["sh", "-c", script, outfit.name, *argv], env)


def _as_config(server: McpServer) -> dict[str, object]:
    if server.url:
        return {"type": "http", "url": server.url, "headers": server.headers}
    return {"command": server.command[0], "args": server.command[1:], "env": server.env}
