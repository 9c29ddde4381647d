"""Verbs that choose where sandboxes run."""
