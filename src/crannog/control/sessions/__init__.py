"""Conversations with agents, which outlive their sandboxes."""
