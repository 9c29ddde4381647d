"""A sandbox as tools for an MCP client."""
