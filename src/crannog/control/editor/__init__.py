"""Opening a sandbox in an editor."""
