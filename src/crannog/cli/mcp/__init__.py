"""`crannog mcp`."""
