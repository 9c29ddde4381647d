"""Skills and MCP servers: kept centrally, and used inside sandboxes."""
