"""What E2B's API adds to a sandbox: its tokens, and its own idea of being paused."""
