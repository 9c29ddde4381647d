"""A profile's setup: its repository and its steps, as a recipe."""

from crannog.control.blueprints import Blueprints
from crannog.control.builds import Builds, Recipe, digest
from crannog.control.grants import Grants
from crannog.control.nodes.base import Node
from crannog.control.principal import workspace_itself
from crannog.control.profiles import Profile, Profiles
from crannog.control.registry import Entry
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import WORKSPACE_DIRECTORY, SandboxSpec

GIT_ENV = {"GIT_TERMINAL_PROMPT": "0"}


class Setups:
    def __init__(self, builds: Builds, blueprints: Blueprints, profiles: Profiles, grants: Grants) -> None:
        self._builds = builds
        self._blueprints = blueprints
        self._profiles = profiles
        self._grants = grants
        self.forget = builds.forget

    async def applied(
        self, workspace: str, profile: Profile, image: str, base: RootFileSystem, node: Node
    ) -> RootFileSystem:
        if not (profile.spec.setup or profile.spec.repository):
            return base
        return await self._builds.result(self._recipe(workspace, profile, image, node), base)

    def _recipe(self, workspace: str, profile: Profile, image: str, node: Node) -> Recipe:
        name, spec = profile.name, profile.spec
        builder = self._blueprints.draft(
            workspace_itself(workspace), SandboxSpec(image=image), profile, node, "builder"
        )
        builder.name = f"setup of {name}"
        variables = self._grants.variables(builder, spec)
        definition = digest(spec.setup, spec.repository, spec.branch, variables)

        async def make(entry: Entry) -> None:
            branch = ["--branch", spec.branch] if spec.branch else []
            steps = list(spec.setup)
            if spec.repository:
                steps.insert(0, ["git", "clone", *branch, "--", spec.repository, WORKSPACE_DIRECTORY])
            what, scope = f"The setup of the profile {name}", ("--profile", name)
            await self._builds.run_steps(
                entry, what, steps, spec.setup_timeout, scope, env=GIT_ENV, variables=variables
            )

        def is_current() -> bool:
            now = self._profiles.get(workspace, name)
            return bool(now and self._recipe(workspace, now, image, node).definition == definition)

        return Recipe(name, definition, f"setup-{name}", builder, make, is_current)
