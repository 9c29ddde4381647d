"""Routes for mcp."""

from crannog.api.route import Routes

routes = Routes()
