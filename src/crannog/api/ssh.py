"""Routes for ssh."""

from crannog.api.route import Routes

routes = Routes()
