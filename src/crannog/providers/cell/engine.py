"""What an engine does in its cell. Its module is imported there, and may use only the standard library."""

from __future__ import annotations

from crannog.guest.connection import Connection
from crannog.providers.native import netlink
from crannog.providers.native.mounts import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from crannog.model.wire import Json
    from crannog.providers.cell.keeper import Keeper

# Where the cell has the sandbox's files, and its processes' records and output.
ROOT, OUTPUT = "/sandbox/root", "/sandbox/output"


class Engine:
    """The methods are called in this order. Nothing can be imported after `furnish`."""

    # System calls that a sandbox may not make freely, and that the programs which `start` runs need.
    needs: tuple[str, ...] = ()
    user_namespaces = 0  # How many they may make.

    def __init__(self, plan: Json) -> None:
        self.plan = plan
        # Operations that stay with the keeper. Their requests are short.
        self.handlers: dict[str, Callable[[Connection, Json], None]] = {}

    def open_network(self) -> list[int]:
        """With the fork server's powers, in the new network namespace. Returns the gateway's two sockets."""
        return netlink.set_up_network()

    def furnish(self, root: Root) -> None:
        """With the same powers, in Crannog's home: adds its programs to the cell's root."""

    def start(self, keeper: Keeper) -> None:
        """As root of the cell's user namespace. It calls `keeper.ready` once the guest can be reached."""
        raise NotImplementedError

    def carry(self, connection: Connection) -> None:
        """Takes a connection to the guest. Nothing has been read from it."""
        raise NotImplementedError
