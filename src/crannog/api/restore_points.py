"""Routes for restore_points."""

from crannog.api.route import Routes

routes = Routes()
