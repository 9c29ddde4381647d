"""E2B's API, as an adapter over the routes of /v1."""
