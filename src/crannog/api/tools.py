"""Routes for tools."""

from crannog.api.route import Routes

routes = Routes()
