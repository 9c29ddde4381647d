"""Pulls from registries. Those who want the same image share one, which ends when the last of them leaves."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from crannog.control.images.image_shelf import ImageShelf
from crannog.control.images.logins import Logins
from crannog.control.images.pull_guard import PullGuard
from crannog.control.principal import Principal
from crannog.gateway.trust import host_ca_bundle
from crannog.images.oci.streams import in_thread
from crannog.model.errors import ConflictError, CrannogError, NotFoundError
from crannog.model.images import Login, PullProgress
from crannog.model.references import ARCHIVES, DOCKER_HUB, UNNAMED, Reference
from crannog.model.settings import Settings
from crannog.store.image_records import ImageRecord

if TYPE_CHECKING:
    from crannog.images.oci.registry import RemoteRepository


class Pull:
    task: asyncio.Task[ImageRecord]

    def __init__(self) -> None:
        self.progress = PullProgress()
        self.waiting = 0

    def raise_failure(self) -> None:
        """Once the task is done."""
        if self.task.cancelled():
            raise _stopping()
        self.task.result()


class Pulls:
    def __init__(self, shelf: ImageShelf, logins: Logins, settings: Settings) -> None:
        self._shelf = shelf
        self._logins = logins
        self._settings = settings
        self._guard = PullGuard(settings, settings.serving.allow_private) if settings.serving else None
        self._running: dict[tuple[str, Reference, Login | None], Pull] = {}
        self._is_closed = False

    @contextlib.contextmanager
    def joined(
        self, principal: Principal, reference: Reference, login: Login | None = None
    ) -> Iterator[Pull]:
        if self._is_closed:
            raise _stopping()
        key = principal.workspace, reference, login
        pull = self._running.get(key)
        if not pull or pull.task.done():
            pull = self._running[key] = Pull()
            pull.task = asyncio.create_task(self._pull(principal, reference, login, pull.progress))
            pull.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        pull.waiting += 1
        try:
            yield pull
        finally:
            pull.waiting -= 1
            if not pull.waiting:
                pull.task.cancel()
                if self._running.get(key) is pull:
                    del self._running[key]

    async def close(self) -> None:
        self._is_closed = True
        if tasks := [pull.task for pull in self._running.values() if pull.task.cancel()]:
            await asyncio.wait(tasks)

    async def _pull(
        self, principal: Principal, reference: Reference, login: Login | None, progress: PullProgress
    ) -> ImageRecord:
        name = reference.name
        if reference.registry in (ARCHIVES, UNNAMED):
            raise NotFoundError(f"There is no image {name!r} here.", "Import its archive again.")
        if reference.registry == DOCKER_HUB and self._settings.registry_mirror:
            reference = reference._replace(registry=self._settings.registry_mirror)
        try:
            if not login or login.registry != reference.registry:  # A mirror is not sent Docker Hub's.
                login = self._logins.find(principal, reference.registry)
            with contextlib.closing(await in_thread(lambda: self._connect(reference, login))) as repository:
                digest, image = await in_thread(repository.look_up)
                return (await self._shelf.install(principal, [name], image, digest, progress))[0]
        except CrannogError as error:
            raise type(error)(f"Cannot pull {name}: {error.message}", error.hint) from None

    def _connect(self, reference: Reference, login: Login | None) -> "RemoteRepository":
        # Imported here, and off the loop, since the HTTP library takes as long to load as several creates.
        from crannog.images.oci.registry import RemoteRepository

        return RemoteRepository(reference, login, self._settings, lambda: host_ca_bundle(()), self._guard)


def _stopping() -> ConflictError:
    return ConflictError("The pull was given up, because the daemon is stopping.")
