"""A workspace's skills."""

from collections.abc import Callable, Iterable, Mapping

from crannog.control.principal import Principal
from crannog.store.database import Store


class Skills:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        # Each gives the workspaces and checksums of bundles that must be kept.
        self.users: list[Callable[[], Iterable[tuple[str, str]]]] = []

    def pinned(self, principal: Principal, wanted: Mapping[str, str | None]) -> dict[str, str]:
        """Each name's checksum: the one given, whose bundle must be stored, or else the workspace's."""
        return {}

    def tick(self) -> None:
        """Drops bundles that nothing uses."""
