"""A server's state as one file, and back."""
