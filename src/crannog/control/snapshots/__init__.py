"""Copies of sandboxes' files and of host directories."""
