"""A stdio MCP server that starts at once, pages its tools, and misbehaves on request."""

import json
import os
import sys

print("a banner that is not JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    if "id" not in request:
        print(request["method"], file=sys.stderr, flush=True)
        continue
    if request["method"] == "initialize":
        result = {"protocolVersion": "2024-11-05"}
    elif request["method"] == "tools/list":
        page = int(params.get("cursor", 0)) + 1
        more = page < 3 or "endless" in sys.argv
        result = {"tools": [{"name": f"t{page}"}], "nextCursor": str(page) if more else None}
    elif params["name"] == "hang":
        os.mknod("/tmp/hanging")
        continue
    elif params["name"] == "die":
        sys.exit("last words")
    else:
        text = {"pid": str(os.getpid()), "argv": json.dumps(sys.argv[1:]), "huge": "x" * (17 << 20)}
        said = text.get(params["name"]) or os.environ.get(params["name"])
        result = {"content": [{"type": "text", "text": said}] if said else "not a list"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), end="\r\n", flush=True)
