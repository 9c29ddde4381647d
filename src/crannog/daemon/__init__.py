"""The per-user server process that the first local call starts."""
