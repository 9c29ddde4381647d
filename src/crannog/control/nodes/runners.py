"""A server's runners."""

from collections.abc import Callable

from crannog.control.images import Images
from crannog.control.members import Members
from crannog.control.nodes.base import News
from crannog.control.nodes.fleet import Fleet
from crannog.control.registry import Registry
from crannog.control.snapshots import Snapshots
from crannog.model.settings import Settings
from crannog.store.database import Store


class Runners:
    def __init__(
        self,
        store: Store,
        fleet: Fleet,
        news: News,
        registry: Registry,
        members: Members,
        images: Images,
        snapshots: Snapshots,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        """It adds a node to the fleet for each runner that is stored."""
