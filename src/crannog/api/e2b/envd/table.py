"""Every route of port 49983."""

from crannog.api.e2b.envd import downloads, filesystem, processes, status, uploads

routes = [
    *processes.service.routes,
    *downloads.routes,
    *uploads.routes,
    *filesystem.service.routes,
    *status.routes,
]
