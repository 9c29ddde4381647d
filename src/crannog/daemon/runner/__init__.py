"""A runner's process: this machine's own node, at the service of a server that it dials."""
