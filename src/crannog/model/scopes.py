"""What a key may do, as one table. A role is the scopes of its own rows and of the roles before it."""

import functools
from typing import Literal, get_args

Role = Literal["viewer", "member", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

# For each scope: the least role that has it, or None for the server's administrators; and what it allows.
SCOPES: dict[str, tuple[Role | None, str]] = {
    "sandbox.read": ("viewer", "List sandboxes, rules and usage, but no files, output or values"),
    "key.manage": ("viewer", "Make and revoke one's own keys"),
    "sandbox.use": (
        "member",
        "Create sandboxes, work in one's own and in shared ones, keep one's own secrets",
    ),
    "sandbox.manage": ("operator", "Pause, destroy and clean up anyone's sandboxes and snapshots"),
    "profile.manage": ("operator", "Change profiles and pools"),
    "agent.manage": ("operator", "Add and deploy agents, and change skills and MCP servers"),
    "image.manage": ("operator", "Import and delete images, and store registry credentials"),
    "secret.manage": (
        "operator",
        "Change the workspace's secrets and environments, and any member's secrets",
    ),
    "policy.manage": (
        "operator",
        "Change network rules and least isolation, and read every sandbox's network log",
    ),
    "runner.manage": ("operator", "Add, change and remove runners, and renew or revoke their credentials"),
    "sandbox.ide.access": ("admin", "Open anyone's sandbox or snapshot: files, commands and SSH. Audited"),
    "member.manage": ("admin", "Invite and remove members, and manage their teams and keys"),
    "audit.read": ("admin", "Read the audit log"),
    "metrics.read": (None, "Read the metrics of all workspaces"),
    "server.manage": (None, "Make workspaces, set quotas, back up and stop the server"),
}
ALL_SCOPES = frozenset(SCOPES)


@functools.cache
def scopes_of(role: Role, runs_server: bool = False) -> frozenset[str]:
    return frozenset(
        scope
        for scope, (least, _) in SCOPES.items()
        if (ROLES.index(least) <= ROLES.index(role) if least else runs_server)
    )
