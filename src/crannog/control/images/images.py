"""A workspace's images."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable

from crannog.control.images.image_files import ImageFiles
from crannog.control.images.image_shelf import ImageShelf
from crannog.control.images.logins import Logins
from crannog.control.images.pulls import Pulls
from crannog.control.principal import Principal
from crannog.control.resources.admission import Admission
from crannog.images.library import HOST_IMAGE, ImageLibrary
from crannog.model.errors import InvalidRequestError, UnsupportedError
from crannog.model.images import ImageInfo, Login, PullProgress, PullRequest
from crannog.model.references import parse_reference
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.model.version import __version__
from crannog.store.database import Store
from crannog.store.vault import Vault

_PROGRESS_SECONDS = 0.1


class Images:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        library: ImageLibrary,
        admission: Admission,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._library = library
        self._providers = settings.machine_providers
        # Each names layers that something else relies on.
        self.users: list[Callable[[], set[str]]] = []
        # Each is told when a name in a workspace has come to stand for another image, or for none.
        self.on_changed: list[Callable[[str], object]] = []
        self.logins = Logins(store, vault, clock)
        self._shelf = ImageShelf(store, library, admission, settings, clock, self._in_use, self._announce)
        self._pulls = Pulls(self._shelf, self.logins, settings)
        self.files = ImageFiles(self._shelf, admission, settings)

    def recover(self) -> None:
        self._library.collect(self._in_use())
        self._shelf.recover()

    def tick(self) -> None:
        self._shelf.tick()

    async def close(self) -> None:
        """Gives up every pull, and starts no more. It may be repeated."""
        await self._pulls.close()

    def forget_all(self) -> None:
        self.logins.forget_all()
        for record in self._shelf.records:
            self._shelf.records.remove(record)

    def check(self, principal: Principal, image: str) -> None:
        """Refuses what cannot name an image."""
        if principal.key and os.path.isabs(image):
            raise InvalidRequestError(
                "On a server, an image cannot be a directory.",
                "`crannog --cloud image import` takes an archive.",
            )
        if _is_local(image):
            self._library.check(image)
        else:
            parse_reference(image)

    async def resolve(
        self, principal: Principal, image: str, *, refresh: bool = False, login: Login | None = None
    ) -> RootFileSystem:
        """Pulls what is missing, with `login` before the workspace's. `refresh` looks a tag up again."""
        if _is_local(image):
            return await self._library.resolve(image)
        reference = parse_reference(image)
        while True:
            record = self._shelf.records.get(principal.workspace, reference.name)
            if not record or (refresh and record.digest and not reference.is_pinned):
                with self._pulls.joined(principal, reference, login) as pull:
                    await asyncio.wait([pull.task])
                    pull.raise_failure()
            elif record.fitted_by != __version__:
                await self._shelf.refit(record)
            else:
                return self._shelf.lend(record)
            refresh = False

    async def pull(
        self, principal: Principal, request: PullRequest
    ) -> AsyncGenerator[PullProgress | ImageInfo, None]:
        """Progress every so often, and last the image."""
        if _is_local(request.reference):
            raise InvalidRequestError(f"{request.reference} is not in a registry, so it cannot be pulled.")
        reference = parse_reference(request.reference)
        if not self._providers:
            raise UnsupportedError(
                "On Kubernetes, the cluster pulls an image when a sandbox first needs it.",
                "The setting kubernetes_pull_secrets gives it logins.",
            )
        record = self._shelf.records.get(principal.workspace, reference.name)
        if not record or (request.refresh and not reference.is_pinned):
            with self._pulls.joined(principal, reference) as pull:
                while not pull.task.done():
                    yield pull.progress
                    await asyncio.wait([pull.task], timeout=_PROGRESS_SECONDS)
                pull.raise_failure()
                yield pull.progress
        yield self.get(principal, request.reference)

    def get(self, principal: Principal, reference: str) -> ImageInfo:
        return self._shelf.describe([self._shelf.find(principal, reference)])[0]

    def select(self, principal: Principal) -> list[ImageInfo]:
        return self._shelf.describe(self._shelf.records.of(principal.workspace))

    def delete(self, principal: Principal, reference: str) -> None:
        """Sandboxes and snapshots that use it keep its files."""
        self._shelf.remove(self._shelf.find(principal, reference))

    def prune(self, principal: Principal, *, imported_too: bool) -> list[ImageInfo]:
        return self._shelf.prune(principal.workspace, imported_too=imported_too)

    def _in_use(self) -> set[str]:
        return {layer for user in self.users for layer in user()}

    def _announce(self, workspace: str) -> None:
        for listener in self.on_changed:
            listener(workspace)


def _is_local(image: str) -> bool:
    return image == HOST_IMAGE or os.path.isabs(image)
