"""Routes for runners."""

from crannog.api.route import Routes

routes = Routes()
