"""Verbs that run a server, or work with one."""
