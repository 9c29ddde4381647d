"""Workspaces' images, and where they come from."""
