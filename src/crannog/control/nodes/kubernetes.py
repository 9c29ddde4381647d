"""A cluster as a node."""

from crannog.control.images import Images
from crannog.control.nodes.base import Node
from crannog.control.nodes.fleet import Fleet
from crannog.control.registry import Registry
from crannog.control.snapshots import Snapshots
from crannog.model.settings import Settings
from crannog.store.blobs import Blobs
from crannog.store.vault import Vault


def kubernetes_node(
    fleet: Fleet,
    registry: Registry,
    images: Images,
    snapshots: Snapshots,
    blobs: Blobs,
    vault: Vault,
    settings: Settings,
) -> Node:
    raise NotImplementedError
