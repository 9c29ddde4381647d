"""Verbs for network rules, secrets and variables."""
