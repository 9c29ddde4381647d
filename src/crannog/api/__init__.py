"""The HTTP API: authenticate, parse, call control."""
