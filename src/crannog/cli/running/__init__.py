"""Verbs that run things in a sandbox."""
