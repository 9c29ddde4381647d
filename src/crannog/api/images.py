"""Routes for images."""

from crannog.api.route import Routes

routes = Routes()
