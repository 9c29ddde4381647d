"""A copy of a running server's state."""

from crannog.control.lifecycle import Lifecycle
from crannog.control.registry import Registry
from crannog.control.snapshots import Snapshots
from crannog.model.settings import Settings
from crannog.providers.base import Provider
from crannog.store.database import Store


class Backups:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        lifecycle: Lifecycle,
        snapshots: Snapshots,
        provider: Provider,
        settings: Settings,
    ) -> None:
        self._store = store
