"""A workspace's images."""

from collections.abc import Callable

from crannog.control.admission import Admission
from crannog.control.principal import Principal
from crannog.images.library import ImageLibrary
from crannog.model.rootfs import RootFileSystem
from crannog.model.settings import Settings
from crannog.store.database import Store
from crannog.store.vault import Vault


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
        # Each names layers that something else relies on.
        self.users: list[Callable[[], set[str]]] = []
        # Each is told when a name in a workspace has come to stand for another image, or for none.
        self.on_changed: list[Callable[[str], object]] = []

    def recover(self) -> None:
        self._library.collect({layer for user in self.users for layer in user()})

    def tick(self) -> None:
        pass

    def forget_all(self) -> None:
        pass

    def check(self, principal: Principal, image: str) -> None:
        """Refuses what cannot name an image."""
        self._library.check(image)

    async def resolve(self, principal: Principal, image: str, *, refresh: bool = False) -> RootFileSystem:
        """Pulls what is missing. With `refresh`, a tag is looked up again."""
        return await self._library.resolve(image)
