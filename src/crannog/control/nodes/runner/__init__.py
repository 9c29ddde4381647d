"""A runner as the server sees it, and what the two say to each other."""
