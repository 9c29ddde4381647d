"""The daemon's side of an engine."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any, Protocol

from crannog.model.settings import Settings
from crannog.model.sizes import Limits
from crannog.providers.base import Launch, Memories, Offer
from crannog.providers.native.cgroups import Hierarchy
from crannog.providers.native.ids import Ids
from crannog.providers.native.jobs import Jobs
from crannog.providers.native.trash import Trash

Connect = Callable[[], socket.socket]


class Machine(Protocol):
    """What saving and restoring processes need of the provider."""

    async def start(self, launch: Launch, **extras: object) -> None: ...

    def connect(self, sandbox_id: str) -> socket.socket: ...

    def allowance(self, sandbox_id: str) -> int | None: ...

    def ending(self, sandbox_id: str) -> contextlib.AbstractAsyncContextManager[None]: ...


class Driver:
    engine: str  # The module whose `Engine` runs in the cell.
    patience: float = 60  # For a start, in seconds.

    def __init__(self, settings: Settings, ids: Ids) -> None:
        self.settings = settings
        self.ids = ids

    def offer(self, hierarchies: list[Hierarchy] | None) -> Offer:
        """`hierarchies` are this host's cgroups, unless the fork server has not been started."""
        raise NotImplementedError

    def allowance(self, limits: Limits) -> Limits:
        """What the host's cgroups give the engine, for a sandbox with these limits."""
        raise NotImplementedError

    def watched_memory(self, limits: Limits) -> int | None:
        """Past this, the watchdog has the guest end its largest process. None if the engine needs no help."""
        return None

    def memories(self, machine: Machine, jobs: Jobs, trash: Trash) -> Memories | None:
        """None if the engine cannot save processes."""
        return None

    async def plan(self, launch: Launch) -> dict[str, Any]:
        """What the engine needs besides a native sandbox's plan."""
        raise NotImplementedError

    async def before_freeze(self, connect: Connect) -> None:
        """Its files are about to be read. Not called for one that is frozen already."""

    async def after_thaw(self, connect: Connect) -> None:
        """Called only for one that was frozen."""

    async def before_stop(self, connect: Connect) -> None:
        """Its files will be kept. Not called for one that is frozen."""
