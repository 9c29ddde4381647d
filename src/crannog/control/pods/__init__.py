"""Sandboxes as pods: reaching them, starting them, and keeping their files."""
