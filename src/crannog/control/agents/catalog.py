"""A workspace's agents: the built-in ones, those that it has added, and the revisions of managed ones."""

import functools
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from crannog.control.names import check_name, stamp
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profiles
from crannog.control.tools.mcp_servers import McpServers
from crannog.control.tools.skills import Skills
from crannog.model import codec
from crannog.model.agents import (
    MAX_INSTRUCTIONS,
    SHELL_AGENT,
    AgentInfo,
    AgentSpec,
    Outfit,
    Package,
    RevisionInfo,
)
from crannog.model.commands import CommandSpec, check_command, check_environment
from crannog.model.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    TooLargeError,
    UnsupportedError,
)
from crannog.model.sandbox import SandboxSpec
from crannog.model.tools import Toolkit
from crannog.store.agents import AgentRecord, RevisionRecord
from crannog.store.catalog import Catalog
from crannog.store.database import Store

MAX_AGENTS = 1000
MAX_REVISIONS = 10_000  # In a workspace.


@functools.cache
def built_in() -> dict[str, AgentSpec]:
    import yaml  # Here, so that a daemon that starts no agent does not wait for it.

    files = sorted(Path(__file__).with_name("built_in").glob("*.yaml"))
    return {path.stem: codec.convert(yaml.safe_load(path.read_bytes()), AgentSpec) for path in files}


class Agents:
    def __init__(
        self,
        store: Store,
        profiles: Profiles,
        skills: Skills,
        servers: McpServers,
        fleet: Fleet,
        clock: Callable[[], float],
    ) -> None:
        self._agents = Catalog(store, AgentRecord)
        self._revisions = Catalog(store, RevisionRecord)
        self._profiles = profiles
        self._skills = skills
        self._servers = servers
        self._fleet = fleet
        self._clock = clock
        servers.copies.append(
            lambda workspace: [
                server for each in self._revisions.of(workspace) for server in each.package.mcp.values()
            ]
        )
        skills.users.append(
            lambda: [
                (each.workspace, checksum)
                for each in self._revisions
                for checksum in filter(None, each.package.skills.values())
            ]
        )

    def select(self, principal: Principal) -> list[AgentInfo]:
        return [self.describe(principal, name) for name in self._names(principal)]

    def describe(self, principal: Principal, name: str) -> AgentInfo:
        record = self._agents.get(principal.workspace, name)
        if record and not record.spec:
            shown = self._revision(record, record.active or record.generation)
            return AgentInfo(
                name, "managed", shown.package.description, None, record.active, record.generation
            )
        spec = self._program(principal, name)
        return AgentInfo(name, "added" if record else "built-in", spec.description, spec)

    def add(self, principal: Principal, name: str, spec: AgentSpec) -> None:
        """It may take the place of a built-in one, say for another version."""
        earlier = self._claim(principal, name)
        if name == SHELL_AGENT or (earlier and not earlier.spec):
            raise ConflictError(
                f"{name} is {'a managed agent' if earlier else 'built in'}.", "Use another name."
            )
        _check_spec(spec)
        self._agents.put(AgentRecord(**stamp(principal, name, self._clock()), spec=spec))

    def remove(self, principal: Principal, name: str) -> None:
        """Sandboxes and sessions that have it keep it."""
        if not (record := self._agents.get(principal.workspace, name)):
            self._program(principal, name)
            raise ConflictError(f"The agent {name} is built in.")
        if record.active:
            raise ConflictError(f"The agent {name} is active.", f"`crannog agent retire {name}` comes first.")
        self._agents.remove(record)
        for revision in self._revisions.of(principal.workspace):
            if revision.name.partition("@")[0] == name:
                self._revisions.remove(revision)

    def deploy(self, principal: Principal, name: str, package: Package) -> RevisionInfo:
        """All that it names but its profile is copied into the revision."""
        earlier = self._claim(principal, name)
        if name in built_in() or (earlier and earlier.spec):
            raise ConflictError(f"There is an agent named {name} already.", "Give the package another name.")
        if len(self._revisions.of(principal.workspace)) >= MAX_REVISIONS:
            raise TooLargeError(f"A workspace can have {MAX_REVISIONS:,} revisions.")
        _check_instructions(package.instructions)
        self._require_packages(principal, name, package, None)
        servers = self._servers.named(principal, [key for key, own in package.mcp.items() if not own])
        for key, own in package.mcp.items():
            if own:
                self._servers.check(key, own)
        skills = self._skills.pinned(principal, package.skills)
        agent = AgentRecord(
            **stamp(principal, name, self._clock()),
            generation=earlier.generation + 1 if earlier else 1,
            active=earlier.active if earlier else None,
        )
        revision = RevisionRecord(
            **stamp(principal, f"{name}@{agent.generation}", self._clock()),
            generation=agent.generation,
            package=msgspec.structs.replace(package, skills=skills, mcp=package.mcp | servers),
            program=self._program(principal, package.agent),
        )
        self._revisions.put(revision)  # It counts once the next write has been made.
        self._agents.put(agent)
        return _describe(agent, revision)

    def revisions(self, principal: Principal, name: str) -> list[RevisionInfo]:
        agent = self._managed(principal, name)
        return [_describe(agent, self._revision(agent, number + 1)) for number in range(agent.generation)]

    def activate(self, principal: Principal, name: str, number: int | None) -> RevisionInfo:
        agent = self._managed(principal, name)
        revision = self._revision(agent, number or agent.generation)
        self._require_packages(principal, name, revision.package, None)
        self._agents.put(agent := msgspec.structs.replace(agent, active=revision.generation))
        return _describe(agent, revision)

    def retire(self, principal: Principal, name: str) -> None:
        """Nothing new starts with it. Its sessions go on, and its revisions stay."""
        self._agents.put(msgspec.structs.replace(self._managed(principal, name), active=None))

    def using_profile(self, workspace: str, profile: str) -> list[str]:
        return [
            f"the agent {agent.name}"
            for agent in self._agents.of(workspace)
            if agent.active and self._revision(agent, agent.active).package.profile == profile
        ]

    def outfit(self, principal: Principal, spec: SandboxSpec) -> tuple[SandboxSpec, Outfit | None]:
        """The agent that `spec` names, and `spec` with what that agent's package adds to it."""
        self._skills.pinned(principal, dict.fromkeys(spec.skills or ()))
        self._servers.named(principal, spec.mcp)
        if not (name := spec.agent):
            if spec.model:
                raise InvalidRequestError("There is a model, but no agent.")
            return spec, None
        agent = self._agents.get(principal.workspace, name)
        if not agent or agent.spec:
            return spec, Outfit(name, name, self._program(principal, name), model=spec.model)
        if not agent.active:
            raise ConflictError(
                f"The agent {name} has no active revision.",
                f"`crannog agent activate {name}` takes the newest.",
            )
        revision = self._revision(agent, agent.active)
        package = revision.package
        for field in ("model", "profile"):
            if (own := getattr(package, field)) and getattr(spec, field) not in (None, own):
                raise InvalidRequestError(f"The agent {name} has its own {field}, {own}.")
        spec = msgspec.structs.replace(
            spec, profile=package.profile or spec.profile, provider=spec.provider or package.provider
        )
        self._require_packages(principal, name, package, spec)
        toolkit = Toolkit(
            {key: each for key, each in package.skills.items() if each},
            {key: each for key, each in package.mcp.items() if each},
        )
        model = package.model or spec.model
        return spec, Outfit(
            name, package.agent, revision.program, agent.active, model, package.instructions, toolkit
        )

    def _require_packages(
        self, principal: Principal, name: str, package: Package, spec: SandboxSpec | None
    ) -> None:
        profile = self._profiles.find(principal, (spec or package).profile)
        wanted = (spec or package).provider or profile.spec.provider
        if "packages" not in (node := self._fleet.named(principal, wanted)).capabilities:
            raise UnsupportedError(
                f"The provider {node.name} cannot receive packages, so it cannot run the agent {name}.",
                "Choose another provider.",
            )

    def _claim(self, principal: Principal, name: str) -> AgentRecord | None:
        check_name(name)
        earlier = self._agents.get(principal.workspace, name)
        if not earlier and len(self._agents.of(principal.workspace)) >= MAX_AGENTS:
            raise TooLargeError(f"A workspace can have {MAX_AGENTS:,} agents.")
        return earlier

    def _names(self, principal: Principal) -> list[str]:
        return list(
            dict.fromkeys([*built_in(), *(each.name for each in self._agents.of(principal.workspace))])
        )

    def _program(self, principal: Principal, name: str) -> AgentSpec:
        record = self._agents.get(principal.workspace, name)
        if record and not record.spec:
            raise InvalidRequestError(f"{name} is a managed agent, so a package cannot be built on it.")
        if spec := record.spec if record else built_in().get(name):
            return spec
        raise NotFoundError(f"There is no agent {name!r}.", f"Use {', '.join(self._names(principal)[:20])}.")

    def _managed(self, principal: Principal, name: str) -> AgentRecord:
        record = self._agents.get(principal.workspace, name)
        if not record or record.spec:
            raise NotFoundError(f"There is no managed agent {name!r}.", "`crannog agent deploy` makes one.")
        return record

    def _revision(self, agent: AgentRecord, number: int) -> RevisionRecord:
        record = self._revisions.get(agent.workspace, f"{agent.name}@{number}")
        if not record or number > agent.generation:
            raise NotFoundError(
                f"The agent {agent.name} has no revision {number}.", f"Its newest is {agent.generation}."
            )
        return record


def _check_spec(spec: AgentSpec) -> None:
    if not (spec.terminal or spec.acp):
        raise InvalidRequestError("An agent needs a `terminal` or an `acp` command.")
    for command in filter(None, (spec.terminal, spec.acp, spec.npm, (spec.install + spec.prepare or "-",))):
        check_command(CommandSpec(list(command)))
    check_environment(spec.env)
    for path in filter(None, (spec.skills_directory, spec.instructions_file)):
        if not path.startswith("~/") or ".." in path.split("/"):
            raise InvalidRequestError(f"{path!r} must lie in the agent's home, and start with ~/.")


def _check_instructions(text: str) -> None:
    if len(text.encode(errors="replace")) > MAX_INSTRUCTIONS:
        raise TooLargeError(f"The instructions are longer than {MAX_INSTRUCTIONS:,} bytes.")
    check_environment({"instructions": text})


def _describe(agent: AgentRecord, revision: RevisionRecord) -> RevisionInfo:
    number, created_at = revision.generation, datetime.fromtimestamp(revision.created_at, UTC)
    return RevisionInfo(
        agent.name, number, agent.active == number, revision.package, revision.owner, created_at
    )
