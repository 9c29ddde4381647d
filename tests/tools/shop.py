"""An MCP server written with the official package. As a program, it speaks on standard input and output."""

import os
import urllib.request
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field


def shop():
    server, calls = MCPServer("shop", log_level="ERROR"), []

    @server.tool()
    async def add(a: int, b: int, ctx: Context, wait: float = 0) -> int:
        """Adds two numbers."""
        await ctx.report_progress(1, 2)
        await anyio.sleep(wait)
        return a + b

    @server.tool(structured_output=False)
    def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool()
    def count() -> int:
        calls.append(None)
        return len(calls)

    @server.tool(structured_output=False)
    def repeat(text: str, times: int) -> str:
        return text * times

    @server.tool()
    def fail() -> str:
        raise ToolError("out of stock")

    @server.tool()
    async def ping(ctx: Context) -> str:
        await ctx.session.send_ping()
        return "answered"

    @server.tool()
    def fetch(url: str) -> str:
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {os.environ['SHOP_KEY']}"})
        return urllib.request.urlopen(request).read().decode()

    return server


if __name__ == "__main__":
    shop().run()
