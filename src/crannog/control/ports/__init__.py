"""Ways in to a sandbox's ports."""
