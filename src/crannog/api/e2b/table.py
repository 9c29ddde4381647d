"""Every route of E2B's API. Of two that match, the first wins."""

from crannog.api.e2b import sandboxes, templates, templates_building
from crannog.api.e2b.route import E2bRoute

ROUTES: list[E2bRoute] = [
    # Port 49983: commands and files.
    # Control calls.
    *sandboxes.routes,
    # Templates.
    *templates_building.routes,
    *templates.routes,
]
