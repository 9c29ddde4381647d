"""The read-only layers that sandboxes start from."""
