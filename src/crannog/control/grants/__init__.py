"""What sandboxes are granted: variables, secrets and network rules."""
