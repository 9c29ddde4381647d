"""Routes for sessions."""

from crannog.api.route import Routes

routes = Routes()
