"""Decides what happens to sandboxes, and for whom."""
