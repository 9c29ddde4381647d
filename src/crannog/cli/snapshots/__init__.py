"""Verbs that save, compare and restore files."""
