"""A profile's setup: its repository and its steps, as a recipe."""

import functools
from typing import Any, Protocol

from crannog.control.grants.grants import Grants
from crannog.control.nodes.base import Node
from crannog.control.principal import workspace_itself
from crannog.control.profiles.builds import Builds, Recipe, digest
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.profiles.setup_steps import Steps
from crannog.control.profiles.uploads import Uploads
from crannog.control.sandboxes.blueprints import Blueprints
from crannog.control.sandboxes.registry import Entry
from crannog.model.profiles import Step
from crannog.model.rootfs import RootFileSystem
from crannog.model.sandbox import WORKSPACE_DIRECTORY, SandboxSpec
from crannog.store.records import SandboxRecord


class Watcher(Protocol):
    def begin_step(self, index: int) -> None:
        """The index past the last step stands for the end of the setup."""

    def add_output(self, data: bytes) -> None: ...


class Setups:
    def __init__(
        self, builds: Builds, blueprints: Blueprints, profiles: Profiles, grants: Grants, uploads: Uploads
    ) -> None:
        self.builds = builds
        self._blueprints = blueprints
        self._profiles = profiles
        self._grants = grants
        self._uploads = uploads
        self.forget = builds.forget

    async def applied(
        self, workspace: str, profile: Profile, image: str, base: RootFileSystem, node: Node
    ) -> RootFileSystem:
        spec = profile.spec
        if not (spec.setup or spec.repository or spec.user or spec.workdir):
            return base
        return await self.builds.result(self.recipe(workspace, profile, image, base, node), base)

    def builder(self, workspace: str, profile: Profile, image: str, node: Node) -> SandboxRecord:
        builder = self._blueprints.draft(
            workspace_itself(workspace), SandboxSpec(image=image), profile, node, "builder"
        )
        builder.name = f"setup of {profile.name}"
        return builder

    def recipe(
        self,
        workspace: str,
        profile: Profile,
        image: str,
        base: RootFileSystem,
        node: Node,
        watcher: Watcher | None = None,
        done: int | None = None,
    ) -> Recipe:
        """With `done`, it is for files that have the repository and that many steps already."""
        name, spec = profile.name, profile.spec
        builder = self.builder(workspace, profile, image, node)
        variables = self._grants.variables(builder, spec)
        defaults = (spec.user, spec.workdir) if spec.user or spec.workdir else ()
        definition = digest(spec.setup, spec.repository, spec.branch, variables, *defaults)

        async def make(entry: Entry) -> dict[str, Any]:
            what, scope = f"The setup of the profile {name}", ("--profile", name)
            async with self.builds.script(entry, what, spec.setup_timeout, scope) as script:
                script.on_output = watcher.add_output if watcher else None
                archive = functools.partial(self._uploads.tar_stream, workspace)
                steps = Steps(script, base, variables, await script.superuser(), archive)
                if spec.repository and done is None:
                    branch = ["--branch", spec.branch] if spec.branch else []
                    await steps.take(
                        Step(["git", "clone", *branch, "--", spec.repository, WORKSPACE_DIRECTORY])
                    )
                for index, step in enumerate(spec.steps):
                    if watcher:
                        watcher.begin_step(index)
                    await steps.take(step, is_done=index < (done or 0))
                if watcher:
                    watcher.begin_step(len(spec.setup))
                return await steps.settle(spec.user, spec.workdir)

        def is_current() -> bool:
            now = self._profiles.get(workspace, name)
            return bool(now and self.recipe(workspace, now, image, base, node).definition == definition)

        return Recipe(name, definition, f"setup-{name}", builder, make, is_current)
