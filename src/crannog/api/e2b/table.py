"""Every route of E2B's API. Of two that match, the first wins."""

from crannog.api.e2b import (
    interpreter,
    listing,
    network,
    sandboxes,
    snapshots,
    templates,
    templates_building,
    terms,
)
from crannog.api.e2b.envd import table as envd
from crannog.api.e2b.route import E2bRoute

ROUTES: list[E2bRoute] = [
    # Port 49983: commands and files.
    *envd.routes,
    # Port 49999: the interpreter.
    *interpreter.routes,
    # Control calls.
    *sandboxes.routes,
    *listing.routes,
    *terms.routes,
    *network.routes,
    *snapshots.routes,
    # Templates.
    *templates_building.routes,
    *templates.routes,
]
