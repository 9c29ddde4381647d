"""Learns what an image is from a pod of it, since only the kubelets need be able to pull it."""

import asyncio
import os

import msgspec

from crannog.control.pods.fence import Fence
from crannog.control.pods.starter import Starter
from crannog.control.pods.warden import Warden
from crannog.images.library import HOST_IMAGE
from crannog.images.runtime import runtime_env
from crannog.model.errors import UnsupportedError
from crannog.model.references import ARCHIVES, SHORT_NAMES, UNNAMED, parse_reference
from crannog.model.rootfs import Bind, RootFileSystem
from crannog.model.sandbox import WORKSPACE_DIRECTORY
from crannog.model.tasks import cancel_all

_OF_THE_RUNTIME = ("HOME", "HOSTNAME")


class _Survey(msgspec.Struct):
    user: str | None
    cwd: str
    env: dict[str, str]
    sources: tuple[str, ...]


class PodImages:
    def __init__(self, starter: Starter, default: str, fence: Fence) -> None:
        self._fence = fence
        self._starter = starter
        self._default = default
        self._known: dict[str, RootFileSystem] = {}
        self._surveys: dict[str, asyncio.Task[RootFileSystem]] = {}

    async def resolve(self, image: str, *, refresh: bool) -> RootFileSystem:
        """A tag is looked up once in the server's life, and again with `refresh`."""
        name = self._default if image == HOST_IMAGE else image
        if os.path.isabs(name) or parse_reference(name).registry in (ARCHIVES, UNNAMED):
            raise UnsupportedError(
                f"The provider kubernetes cannot run {image}, which is in no registry.", "Push it to one."
            )
        reference = parse_reference(name).name
        if refresh or reference not in self._known:
            if reference != parse_reference(self._default).name:  # The operator chose that one.
                await asyncio.to_thread(self._fence.check_registry, parse_reference(name).registry)
            if reference not in self._surveys:
                survey = self._starter.errand(reference, _describe, is_survey=True)
                self._surveys[reference] = task = asyncio.create_task(survey)
                task.add_done_callback(lambda _: self._end(reference))
            self._known[reference] = await asyncio.shield(self._surveys[reference])
        rootfs = self._known[reference]
        # Anyone's image must not widen the network policy.
        return rootfs if name in SHORT_NAMES else msgspec.structs.replace(rootfs, sources=())

    async def close(self) -> None:
        await cancel_all(self._surveys.values())

    def _end(self, reference: str) -> None:
        if not (task := self._surveys.pop(reference)).cancelled():
            task.exception()  # Nobody may be waiting for it any more.


def pinned_image(rootfs: RootFileSystem) -> str:
    return rootfs.binds[0].source


async def _describe(warden: Warden) -> RootFileSystem:
    if "@" not in (image := warden.pod.image):
        raise UnsupportedError(
            "The node knows no registry's digest for that image, so a wake could not find the same files.",
            "Push it to a registry.",
        )
    survey = await warden.ask("survey", _Survey)
    env = {
        name: value
        for name, value in survey.env.items()
        if name not in _OF_THE_RUNTIME and not name.startswith("KUBERNETES_")
    }
    # The layer tells editions of a tag apart. The bind is what outlasts a merge of layers.
    return RootFileSystem(
        (f"images/{image}",),
        (Bind(image, "/"),),
        runtime_env(env),
        user=survey.user,
        workdir=WORKSPACE_DIRECTORY if survey.cwd == "/" else survey.cwd,
        sources=survey.sources,
    )
