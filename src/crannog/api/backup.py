"""Routes for backup."""

from crannog.api.route import Routes

routes = Routes()
