"""What is stored of skills and MCP servers."""

from crannog.model.tools import McpServer
from crannog.store.records import Record


class McpServerRecord(Record, kw_only=True):
    table = "mcp_servers"

    server: McpServer
