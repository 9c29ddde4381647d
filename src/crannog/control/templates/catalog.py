"""A workspace's builds, and which of them each tag stands for."""

import asyncio
import contextlib
import functools
import uuid
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import msgspec

from crannog.control.names import check_name, stamp
from crannog.control.nodes.base import Node
from crannog.control.pools.pools import Pools
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.profiles.setups import Setups
from crannog.control.snapshots.snapshots import Snapshots
from crannog.control.templates.names import DEFAULT_TAG, profile_name
from crannog.model.errors import ConflictError, NotFoundError, QuotaError
from crannog.model.profiles import ProfileSpec
from crannog.model.rootfs import RootFileSystem
from crannog.model.sizes import Size, limits_of
from crannog.store.catalog import Catalog
from crannog.store.database import Store
from crannog.store.templates import BuildRecord

MAX_BUILDS = 10_000
KEPT_SECONDS = 86400

_SWEEP_SECONDS = 600
# The rest of a profile, such as its pool, secrets and rules, is its owner's and outlasts a build.
_BUILT = ("image", "size", "repository", "branch", "setup", "setup_timeout", "user", "workdir", "services")

Save = Callable[[str, ProfileSpec], Awaitable[object]]


class Result(NamedTuple):
    """`files` are `image` after the setup that `definition` stands for."""

    node: Node
    image: RootFileSystem
    definition: str
    files: RootFileSystem


class Tag(NamedTuple):
    """A profile that was never built has no build."""

    profile: Profile
    build: BuildRecord | None
    at: float

    @property
    def build_id(self) -> str:
        made_up = uuid.uuid5(uuid.NAMESPACE_OID, f"{self.profile.name} {self.profile.recipe}")
        return self.build.name if self.build else str(made_up)


class Templates:
    def __init__(
        self,
        store: Store,
        profiles: Profiles,
        setups: Setups,
        snapshots: Snapshots,
        pools: Pools,
        clock: Callable[[], float],
    ) -> None:
        self.builds = Catalog(store, BuildRecord)
        self._profiles = profiles
        self._setups = setups
        self._snapshots = snapshots
        self._pools = pools
        self._clock = clock
        self._swept_at = clock()

    def recover(self) -> None:
        for build in self.builds:
            if build.status == "building":
                build.status, build.finished_at = "error", self._clock()
                build.failure = "The server stopped during the build. Build again."
                self.builds.put(build)

    def tick(self) -> None:
        if (now := self._clock()) - self._swept_at < _SWEEP_SECONDS:
            return
        self._swept_at = now
        for build in self.builds:
            is_old = (
                build.status != "building" and now - (build.finished_at or build.created_at) > KEPT_SECONDS
            )
            if is_old and not self._tags_of(build):
                self.builds.remove(build)

    def request(self, principal: Principal, template: str, tags: list[str], size: Size) -> BuildRecord:
        limits_of(size)
        for tag in tags:
            check_name(profile_name(template, tag))
        if len(self.builds.of(principal.workspace)) >= MAX_BUILDS:
            raise QuotaError(
                f"A workspace can have {MAX_BUILDS:,} builds.", "Those with no tag go after a day."
            )
        fields = stamp(principal, str(uuid.uuid4()), self._clock())
        self.builds.put(build := BuildRecord(**fields, template=template, tags=tuple(tags), size=size))
        return build

    def find_build(self, principal: Principal, template: str, build_id: str) -> BuildRecord:
        if (build := self.builds.get(principal.workspace, build_id)) and build.template == template:
            return build
        raise NotFoundError(f"The template {template} has no build {build_id[:64]!r}.")

    def of(self, workspace: str) -> dict[str, dict[str, Tag]]:
        """Each template's tags. Any profile that is not another's tag is a template too."""
        found: dict[str, dict[str, Tag]] = {}
        for build in self.builds.of(workspace):
            if tags := self._tags_of(build):
                found.setdefault(build.template, {}).update(tags)
        taken = {tag.profile.name for tags in found.values() for tag in tags.values()}
        for name, profile in self._profiles.of(workspace).items():
            if name not in taken:
                found.setdefault(name, {})[DEFAULT_TAG] = Tag(profile, None, profile.updated_at or 0)
        return found

    def tags(self, principal: Principal, template: str) -> dict[str, Tag]:
        if tags := self.of(principal.workspace).get(template):
            return tags
        raise NotFoundError(f"There is no template {template!r}.")

    def check_free(self, workspace: str, template: str, tags: Iterable[str]) -> None:
        """`web:v1` must not take the place of a profile that someone named `web.v1`, or the reverse."""
        names = {profile_name(template, tag) for tag in tags}
        for other, theirs in self.of(workspace).items():
            if other != template and (taken := names & {tag.profile.name for tag in theirs.values()}):
                raise ConflictError(f"This would replace the profile {min(taken)}, of the template {other}.")

    def spec_for(self, workspace: str, template: str, tag: str, built: ProfileSpec) -> ProfileSpec:
        if not (earlier := self.earlier(workspace, template, tag)):
            return built
        fields = {name: getattr(built, name) for name in _BUILT}
        spec = msgspec.structs.replace(
            earlier.spec, env=built.env | self.own_env(workspace, earlier), **fields
        )
        is_own = earlier.name == profile_name(template, tag)
        return spec if is_own else msgspec.structs.replace(spec, pool=built.pool)

    def earlier(self, workspace: str, template: str, tag: str) -> Profile | None:
        """A new tag has the rules and secrets of the default one."""
        names = (profile_name(template, tag), profile_name(template, None))
        return next(filter(None, (self._profiles.get(workspace, name) for name in names)), None)

    async def assign(
        self, principal: Principal, template: str, source: str, tags: list[str], save: Save
    ) -> str:
        """Gives the id of the build. The new tags have its very files, where it has any."""
        if not (found := self.tags(principal, template).get(source)):
            raise NotFoundError(f"The template {template} has no tag {source!r}.")
        workspace, spec = principal.workspace, found.profile.spec
        self.check_free(workspace, template, tags)
        node = self._profiles.node_for(workspace, found.profile)
        image = await node.resolve(principal, spec.image)
        recipe = self._setups.recipe(workspace, found.profile, spec.image, image, node)
        files = await self._setups.builds.find(recipe, image)
        if not (build := found.build):
            fields = stamp(principal, found.build_id, self._clock())
            build = BuildRecord(**fields, template=template, tags=(source,), size=Size(), status="ready")
            self._move(source, build)
        with self._snapshots.layers.pinning(*files.layers) if files else contextlib.nullcontext():
            result = Result(node, image, recipe.definition, files) if files else None
            built = msgspec.structs.replace(spec, pool=ProfileSpec().pool)
            await self.publish(principal, build, tags, built, result, save)
        return build.name

    async def publish(
        self,
        principal: Principal,
        build: BuildRecord,
        tags: list[str],
        built: ProfileSpec,
        result: Result | None,
        save: Save,
    ) -> None:
        """All the tags or none: each is checked first, and they are saved in one turn of the loop."""
        workspace = build.workspace
        self.check_free(workspace, build.template, tags)  # A name may have been taken meanwhile.
        profiles = [
            Profile(profile_name(build.template, tag), self.spec_for(workspace, build.template, tag, built))
            for tag in tags
        ]
        for profile in profiles:
            self._profiles.check_change(principal, profile.name, profile.spec)
        await asyncio.gather(*(save(profile.name, profile.spec) for profile in profiles))
        for tag in tags:
            self._move(tag, build)
        if result:
            await asyncio.gather(*(self._give_files(workspace, profile, result) for profile in profiles))

    async def _give_files(self, workspace: str, profile: Profile, result: Result) -> None:
        builds = self._setups.builds
        recipe = self._setups.recipe(workspace, profile, profile.spec.image, result.image, result.node)
        if recipe.definition == result.definition and await builds.find(recipe, result.image) != result.files:
            keep = functools.partial(builds.keep, recipe, result.image, result.files)
            await builds.forget(workspace, profile.name, instead=keep)
            self._pools.drain(workspace, profile.name)

    def own_env(self, workspace: str, profile: Profile) -> dict[str, str]:
        """The variables that its owner gave it, and that its build did not inherit."""
        inherited = {
            pair
            for build in self.builds.of(workspace)
            if any(profile_name(build.template, tag) == profile.name for tag in build.tagged)
            for pair in build.inherited_env.items()
        }
        return dict(pair for pair in profile.spec.env.items() if pair not in inherited)

    def _move(self, tag: str, build: BuildRecord) -> None:
        for other in self.builds.of(build.workspace):
            if other.template == build.template and tag in other.tagged:
                del other.tagged[tag]
                self.builds.put(other)
        build.tagged[tag] = self._clock()
        self.builds.put(build)

    def _tags_of(self, build: BuildRecord) -> dict[str, Tag]:
        """A tag goes with its profile."""
        return {
            tag: Tag(profile, build, at)
            for tag, at in build.tagged.items()
            if (profile := self._profiles.get(build.workspace, profile_name(build.template, tag)))
        }
