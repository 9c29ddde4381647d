"""A workspace's profiles: the built-in ones, and those that it has defined or edited."""

import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from crannog.control.grants.environments import Environments
from crannog.control.images.images import Images
from crannog.control.names import check_name, stamp
from crannog.control.nodes.base import Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.principal import Principal, workspace_itself
from crannog.control.profiles.uploads import Uploads
from crannog.control.sandboxes.isolation import Requirement, Requirements
from crannog.gateway.rules import check_policy
from crannog.model import codec
from crannog.model.addresses import OWN_PORTS
from crannog.model.commands import CommandSpec, check_command, check_environment
from crannog.model.errors import ConflictError, InvalidRequestError, NotFoundError
from crannog.model.network import NetworkPolicy
from crannog.model.profiles import PoolConfig, ProfileInfo, ProfileSpec, Step
from crannog.model.providers import strength
from crannog.model.sizes import DEFAULT_SIZE, limits_of
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.definitions import ProfileRecord
from crannog.store.records import SandboxRecord

BUILT_IN = {
    "default": ProfileSpec("This host's own programs, with nothing to download"),
    "python": ProfileSpec("The official Python image", image="python"),
    "node": ProfileSpec("The official Node.js image", image="node"),
    "base": ProfileSpec("This host's own programs, for E2B's clients that name no template"),
    "code-interpreter-v1": ProfileSpec(
        "This host's Python with the usual data libraries, for E2B's code interpreter",
        setup=(
            "pip install -q --no-cache-dir --no-compile "
            "pandas matplotlib scipy scikit-learn seaborn openpyxl requests",
            # This compiles only what is much used, and has matplotlib list the fonts.
            "python -c 'import seaborn, sklearn.ensemble, openpyxl, requests, pandas.plotting._matplotlib'",
        ),
        workdir="/home/user",
        preload=("pandas", "matplotlib.pyplot"),
    ),
}

_LOGIN_IN_URL = re.compile(r"https?://[^/]*@|[a-z+]+://[^/@]*:[^/]*@", re.IGNORECASE)


class Profile:
    """`recipe` is the same for two versions that make the same sandbox."""

    def __init__(
        self, name: str, spec: ProfileSpec, version: int = 0, updated_at: float | None = None
    ) -> None:
        self.name, self.spec, self.version, self.updated_at = name, spec, version, updated_at
        # The network and the isolation are left out because a change of them reaches running sandboxes.
        making = msgspec.structs.replace(
            spec, description=None, least_isolation=None, network=NetworkPolicy(), pool=PoolConfig()
        )
        self.recipe = hashlib.sha256(codec.encode(making)).hexdigest()[:16]


class Profiles:
    def __init__(
        self,
        store: Store,
        images: Images,
        environments: Environments,
        fleet: Fleet,
        uploads: Uploads,
        default: str,
        clock: Callable[[], float],
    ) -> None:
        self._catalog = Catalog(store, ProfileRecord)
        self.requirements = Requirements(store, clock)
        self._images = images
        self._environments = environments
        self._fleet = fleet
        self._uploads = uploads
        self._default = default
        self._clock = clock
        self._built_in = {name: Profile(name, spec) for name, spec in BUILT_IN.items()}
        self._defined = {(record.workspace, record.name): _from(record) for record in self._catalog}
        uploads.users.append(self._uploads_in_use)

    def of(self, workspace: str) -> dict[str, Profile]:
        return self._built_in | {
            name: each for (where, name), each in self._defined.items() if where == workspace
        }

    def with_pools(self) -> list[tuple[str, Profile]]:
        return [(workspace, each) for (workspace, _), each in self._defined.items() if each.spec.pool.most]

    def get(self, workspace: str, name: str) -> Profile | None:
        return self._defined.get((workspace, name)) or self._built_in.get(name)

    def find(self, principal: Principal, name: str | None) -> Profile:
        if profile := self.get(principal.workspace, name or self._default):
            return profile
        origin = "" if name else ", which the setting default_profile names"
        raise NotFoundError(
            f"There is no profile {name or self._default!r}{origin}.",
            f"Use {', '.join(self.of(principal.workspace))}.",
        )

    def required_of(self, record: SandboxRecord) -> Requirement:
        return self.required(record.workspace, self.get(record.workspace, record.profile))

    def node_for(self, workspace: str, profile: Profile | None) -> Node:
        """The one that it names, or else the server's own: never a runner that `auto` picks."""
        required = self.required(workspace, profile)
        name = profile.spec.provider if profile else None
        node = self._fleet.named(workspace_itself(workspace), name, required.least)
        required.insist(node.name, node.isolation)
        return node

    def required(self, workspace: str, profile: Profile | None) -> Requirement:
        if not profile:
            return self.requirements.of(workspace)
        return self.requirements.of(workspace, profile.name, profile.spec.least_isolation)

    def describe(self, profile: Profile) -> ProfileInfo:
        name, at = profile.name, profile.updated_at
        updated_at = None if at is None else datetime.fromtimestamp(at, UTC)
        return ProfileInfo(
            name, profile.version, name in BUILT_IN, name == self._default, profile.spec, updated_at
        )

    def save(self, principal: Principal, name: str, spec: ProfileSpec, version: int | None = None) -> Profile:
        """With `version`, only if that is still the present one; -1 asks that there be none."""
        check_name(name)
        earlier = self.get(principal.workspace, name)
        if version is not None and version != (earlier.version if earlier else -1):
            if version < 0:
                raise ConflictError(
                    f"There is a profile named {name} already.", f"`crannog profile edit {name}` changes it."
                )
            raise ConflictError(f"The profile {name} was changed or removed meanwhile.", "Try again.")
        if earlier and earlier.spec == spec:
            return earlier
        self.check_change(principal, name, spec)
        record = ProfileRecord(
            **stamp(principal, name, self._clock()),
            generation=earlier.version + 1 if earlier else 1,
            spec=spec,
        )
        self._catalog.put(record)
        profile = self._defined[principal.workspace, name] = _from(record)
        return profile

    def check_change(self, principal: Principal, name: str, spec: ProfileSpec) -> None:
        earlier = self.get(principal.workspace, name)
        if spec.network != (earlier.spec.network if earlier else NetworkPolicy()):
            principal.require("policy.manage")
        if earlier and strength(spec.least_isolation) < strength(earlier.spec.least_isolation):
            principal.require("policy.manage")
        self.check(principal, spec)
        if not earlier or earlier.spec.image != spec.image:
            self._images.check(principal, spec.image)

    def delete(self, principal: Principal, name: str, users: list[str]) -> None:
        """A built-in one returns to how it came."""
        self.find(principal, name)
        if not (record := self._catalog.get(principal.workspace, name)):
            raise ConflictError(f"The profile {name} is built in, and has no edits to remove.")
        if name not in BUILT_IN and (users or name == self._default):
            raise ConflictError(
                f"The profile {name} is in use by {', '.join(users[:10]) or 'the setting default_profile'}.",
                f"`crannog rm --profile {name}` deletes its sandboxes." if users else "",
            )
        if strength(record.spec.least_isolation):
            principal.require("policy.manage")
        self._catalog.remove(record)
        del self._defined[principal.workspace, name]

    def _uploads_in_use(self) -> set[tuple[str, str]]:
        return {(record.workspace, name) for record in self._catalog for name in record.spec.uploads}

    def check(self, principal: Principal, spec: ProfileSpec) -> None:
        node = self._fleet.named(principal, spec.provider)
        if spec.least_isolation and spec.provider == node.name:
            Requirement(spec.least_isolation, "profile").insist(node.name, node.isolation)
        limits_of(spec.size or DEFAULT_SIZE)
        check_environment(spec.env)
        check_policy(spec.network)
        check_pool(spec.pool)
        if spec.environment:
            self._environments.find(principal, spec.environment)
        for step in spec.steps:
            check_step(step)
        for name in spec.uploads:
            self._uploads.require(principal.workspace, name)
        for service in spec.services:
            if service.port in OWN_PORTS:
                raise InvalidRequestError(
                    f"The service {service.name} cannot have port {service.port}, where Crannog listens."
                )
            for command in (service.command, service.ready):
                if command is not None:
                    check_command(CommandSpec(command, env=service.env))
        for is_wrong, message in (
            (len({each.name for each in spec.services}) < len(spec.services), "Two services have one name."),
            (spec.workdir and not spec.workdir.startswith("/"), "workdir must be an absolute path."),
            (spec.branch and not spec.repository, "There is a branch, but no repository."),
            (spec.on_timeout == "delete" and not spec.ttl, "on_timeout is `delete`, but there is no ttl."),
            (
                _LOGIN_IN_URL.match(spec.repository or ""),
                "The repository's URL holds a login, which sandboxes could read. Give the profile a secret.",
            ),
        ):
            if is_wrong:
                raise InvalidRequestError(message)


def check_step(step: Step) -> None:
    check_environment(step.env)
    if step.run is not None:
        check_command(CommandSpec(step.run))
    for is_wrong, message in (
        (step.run and step.copy, "A step can run or copy, not both."),
        (
            not step.copy and (step.path, step.to, step.mode) != (".", ".", None),
            "path, to and mode need copy.",
        ),
        (step.path.startswith("/") or ".." in step.path.split("/"), f"{step.path} is outside the archive."),
    ):
        if is_wrong:
            raise InvalidRequestError(message)


def check_pool(config: PoolConfig) -> None:
    if config.most < config.floor:
        raise InvalidRequestError(f"The pool's ceiling, {config.most}, is below its floor, {config.floor}.")


def _from(record: ProfileRecord) -> Profile:
    return Profile(record.name, record.spec, record.generation, record.created_at)
