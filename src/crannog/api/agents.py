"""Routes for agents."""

from crannog.api.route import Routes

routes = Routes()
