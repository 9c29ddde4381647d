"""Copies of host directories from before an agent worked in them."""

from collections.abc import Callable

from crannog.control.admission import Admission
from crannog.control.lifecycle import Lifecycle
from crannog.control.registry import Entry, Registry
from crannog.control.snapshots import Snapshots
from crannog.images.library import ImageLibrary
from crannog.model.settings import Settings
from crannog.providers.base import Provider
from crannog.store.database import Store


class RestorePoints:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        snapshots: Snapshots,
        provider: Provider,
        library: ImageLibrary,
        admission: Admission,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        pass

    def recover(self) -> None:
        """At the daemon's start."""

    def forget_all(self) -> None:
        """For a purge."""

    async def save(self, entry: Entry) -> None:
        """Of each writable host directory of the sandbox. If it raises, the agent does not start."""
