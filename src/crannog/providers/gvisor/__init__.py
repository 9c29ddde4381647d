"""Sandboxes on a kernel of their own in user space: gVisor's runsc, in a cell."""
