"""Run after each page, so that the next finds the daemon and the server as new."""

from crannog import (
    Agent,
    Client,
    Environment,
    Mcp,
    Policy,
    Profile,
    Runner,
    Sandbox,
    Secret,
    Session,
    Skill,
    Snapshot,
    Workspace,
)

for client in (Client(), Client.cloud()):
    Workspace(client).require_isolation("shared-kernel")
    for each in (*Session.list(client=client), *Sandbox.list(client=client)):
        each.delete()
    for agent in reversed(Agent.list(client=client)):
        if agent.name == "reviewer":
            Agent.retire(agent.name, client=client)
        if agent.kind != "built-in":
            Agent.delete(agent.name, client=client)
    for profile in Profile.list(client=client):
        if profile.version:
            Profile.delete(profile.name, client=client)
    for snapshot in Snapshot.list(client=client):
        snapshot.delete()
    for kind in (Mcp, Skill, Environment, Secret):
        for each in kind.list(client=client):
            kind.delete(each.name, client=client)
    policy = Policy(client=client)
    policy.remove(*(rule.rule for rule in policy.info().rules if rule.origin == "workspace"))
    policy.set_preset("balanced")
for runner in Runner.list(client=client):
    Runner.delete(runner.name, force=True, client=client)
