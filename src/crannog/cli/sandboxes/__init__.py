"""Verbs that manage sandboxes."""
