"""Runs builds. A template's profile changes only once its setup and its start command have worked."""

import asyncio
import contextlib
import logging
import re
import weakref
from collections.abc import AsyncIterator, Callable

import msgspec

from crannog.control.guests.script import StepFailure
from crannog.control.images.images import Images
from crannog.control.lifecycle.lifecycle import Lifecycle
from crannog.control.nodes.base import Node
from crannog.control.principal import Principal
from crannog.control.profiles.profiles import Profile, Profiles
from crannog.control.profiles.services import Services
from crannog.control.profiles.setup_failure import SetupFailure
from crannog.control.profiles.setups import Setups
from crannog.control.profiles.uploads import Uploads
from crannog.control.resources.quotas import Quotas
from crannog.control.snapshots.snapshots import Snapshots
from crannog.control.templates.catalog import Result, Save, Templates
from crannog.control.templates.log import BASE_STEP, LAST_STEP, BuildLog
from crannog.control.templates.names import profile_name
from crannog.control.templates.origins import Origins
from crannog.control.templates.translation import Template, Translation
from crannog.model.errors import ConflictError, CrannogError, QuotaError
from crannog.model.rootfs import RootFileSystem
from crannog.store.templates import BuildRecord, LogLine

Asker = Callable[[], Principal]  # It raises once the key may no longer build.

_AT_ONCE = 8  # In one workspace.
_MAX_UNFINISHED = 100
_LOG_SECONDS = 600
_NO_USER = re.compile(r"could not start \(The sandbox has no user (.*)\)")

logger = logging.getLogger(__name__)


class TemplateBuilds:
    def __init__(
        self,
        templates: Templates,
        profiles: Profiles,
        setups: Setups,
        services: Services,
        images: Images,
        uploads: Uploads,
        snapshots: Snapshots,
        quotas: Quotas,
        lifecycle: Lifecycle,
        clock: Callable[[], float],
    ) -> None:
        self._templates = templates
        self._profiles = profiles
        self._setups = setups
        self._services = services
        self._origins = Origins(profiles, images)
        self._uploads = uploads
        self._snapshots = snapshots
        self._quotas = quotas
        self._lifecycle = lifecycle
        self._clock = clock
        self._tasks: set[asyncio.Task[None]] = set()
        self._logs: dict[str, BuildLog] = {}
        self._turns: weakref.WeakValueDictionary[object, asyncio.Semaphore] = weakref.WeakValueDictionary()

    def start(self, asker: Asker, build: BuildRecord, template: Template, save: Save) -> None:
        if build.status != "waiting":
            raise ConflictError(f"The build {build.name} has been started already.")
        if self._lifecycle.closing:
            raise ConflictError("The server is stopping.")
        if (
            sum(each.status == "building" for each in self._templates.builds.of(build.workspace))
            >= _MAX_UNFINISHED
        ):
            raise QuotaError(f"A workspace can have {_MAX_UNFINISHED} builds running or waiting.")
        self._origins.check(asker(), template)
        build.status = "building"
        self._templates.builds.put(build)
        self._logs[build.id] = log = BuildLog(self._clock)
        self._tasks.add(task := self._lifecycle.in_background(self._run(asker, build, template, log, save)))
        task.add_done_callback(self._tasks.discard)

    def lines_of(self, build: BuildRecord) -> list[LogLine]:
        """Some minutes after its end, only the last are left."""
        return log.lines if (log := self._logs.get(build.id)) else list(build.last_lines)

    async def close(self) -> None:
        """The next server records them as failed."""
        if tasks := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(tasks)

    async def _run(
        self, asker: Asker, build: BuildRecord, template: Template, log: BuildLog, save: Save
    ) -> None:
        # Builds of one name take turns, so the last to start wins, and the same build again is found done.
        of_name = self._turns.setdefault((build.workspace, build.template), asyncio.Semaphore())
        of_workspace = self._turns.setdefault(build.workspace, asyncio.Semaphore(_AT_ONCE))
        if of_name.locked() or of_workspace.locked():
            log.say("Waiting for other builds")
        try:
            async with of_name, of_workspace:
                await self._build(asker(), build, template, log, save)
            log.say("Build finished")
        except CrannogError as error:
            build.failure = _explained(error, template, log.step)
        except Exception:
            logger.exception("The build of %s failed", build.template)
            build.failure = "Crannog failed; its log has the cause."
        if build.failure:
            log.say(f"Build failed: {build.failure}", "error")
        build.status, build.failed_step = ("error", log.step) if build.failure else ("ready", None)
        build.finished_at, build.last_lines = self._clock(), tuple(log.latest) if build.failure else ()
        asyncio.get_running_loop().call_later(_LOG_SECONDS, self._logs.pop, build.id)
        if self._templates.builds.get(build.workspace, build.name):  # Its workspace may be gone.
            self._templates.builds.put(build)

    async def _build(
        self, principal: Principal, build: BuildRecord, template: Template, log: BuildLog, save: Save
    ) -> None:
        workspace, tag = build.workspace, build.tags[0]
        self._origins.check(principal, template)
        self._templates.check_free(workspace, build.template, build.tags)
        earlier = self._templates.earlier(workspace, build.template, tag)
        parent, inherited, node, image = await self._origins.resolve(principal, template, earlier, log)
        translation = Translation(
            inherited, image.env, lambda each: self._uploads.named(workspace, each), log
        )
        built = msgspec.structs.replace(translation.spec(template), size=build.size)
        log.step = BASE_STEP
        own = self._templates.own_env(workspace, earlier) if earlier else {}
        build.inherited_env = dict(inherited.env.items() - own.items())
        spec = self._templates.spec_for(workspace, build.template, tag, built)
        self._profiles.check(principal, spec)
        # The gateway finds a sandbox's rules and secrets by its profile's name.
        name, granted = profile_name(build.template, tag), earlier or parent
        profile = Profile(granted.name if granted else name, spec)
        recipe = self._setups.recipe(workspace, profile, spec.image, image, node)
        self._quotas.admit(workspace, recipe.builder.limits)
        async with self._files(build, template, profile, parent, node, image, log) as files:
            log.step = LAST_STEP
            if spec.services:
                log.say(f"[{LAST_STEP}] Running the start command, until it is ready")
                trial = self._setups.builder(workspace, profile, spec.image, node)
                trial.services = spec.services
                async with self._setups.builds.running(trial, files) as entry:
                    await self._services.start(entry)
            self._snapshots.check_room(principal, files.sizes[files.layers[0]])
            result = Result(node, image, recipe.definition, files)
            await self._templates.publish(principal, build, list(build.tags), built, result, save)

    @contextlib.asynccontextmanager
    async def _files(
        self,
        build: BuildRecord,
        template: Template,
        profile: Profile,
        parent: Profile | None,
        node: Node,
        image: RootFileSystem,
        log: BuildLog,
    ) -> AsyncIterator[RootFileSystem]:
        workspace, spec, builds = build.workspace, profile.spec, self._setups.builds
        done = len(parent.spec.setup) if parent else None
        recipe = self._setups.recipe(workspace, profile, spec.image, image, node, log, done)
        tags = self._templates.of(workspace).get(build.template, {})
        # What its base template has become is not in the definition.
        start = await self._setups.applied(workspace, parent, spec.image, image, node) if parent else image
        with self._snapshots.layers.pinning(*start.layers):
            for tag in () if template.skips_cache else tags.values():
                files = await builds.find(recipe._replace(subject=tag.profile.name), image)
                if files and files.layers[1:] == start.layers:
                    log.say("Nothing has changed, so the files of the last build are used")
                    with self._snapshots.layers.pinning(*files.layers):
                        yield files
                    return
            self._quotas.admit(workspace, recipe.builder.limits)  # Others may have begun meanwhile.
            async with builds.made(recipe, start) as files:
                yield files


def _explained(error: CrannogError, template: Template, step: str) -> str:
    """A failed command is told in E2B's words, which callers match."""
    instruction = template.steps[int(step) - 1] if step.isdigit() else None
    if not (isinstance(error.__cause__, StepFailure) and instruction and instruction.type == "RUN"):
        return str(error)
    assert isinstance(error, SetupFailure)
    problem = str(error.__cause__).replace("exited with", "exit status")
    problem = _NO_USER.sub(r"command failed: unauthenticated: invalid username: \1", problem)
    return f"failed to run command '{instruction.args[0][:1000]}': {problem}\n{error.hint}".strip()
