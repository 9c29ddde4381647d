"""Verbs for agents, their sessions and their skills."""
