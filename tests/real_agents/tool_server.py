"""An MCP server with one tool. As a program it speaks on stdio, and takes the tool's name from $TOOL."""

import json
import os
import sys


def respond(message, tool):
    if "id" not in message:
        return None
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": tool, "version": "1"},
        },
        "tools/list": {
            "tools": [{"name": tool, "description": "Probes.", "inputSchema": {"type": "object"}}]
        },
    }
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    outcome = {"result": results[message["method"]]} if message["method"] in results else unknown
    return {"jsonrpc": "2.0", "id": message["id"]} | outcome


if __name__ == "__main__":
    for line in sys.stdin:
        if answer := respond(json.loads(line), os.environ["TOOL"]):
            print(json.dumps(answer), flush=True)
