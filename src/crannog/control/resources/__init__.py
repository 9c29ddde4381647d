"""What sandboxes use, and may use."""
