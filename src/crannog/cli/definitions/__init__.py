"""Verbs that define sandboxes."""
