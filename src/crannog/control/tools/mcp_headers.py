"""The headers in which MCP, from its revision 2026-07-28, repeats parts of a request for proxies to read."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

Mirrors = dict[str, tuple[str, ...]]  # For each header, the path of the argument that it repeats.

_MARK = "x-mcp-header"
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=\Z)[!-~]([ -~]*[!-~])?")
_NOT_SCHEMAS = ("const", "default", "enum", "examples")
_BY_NAME = ("$defs", "definitions", "patternProperties", "dependentSchemas")


def mirrors_of(schema: dict[str, Any]) -> Mirrors | None:
    """None if its marks break the rules. Such a tool is not to be listed."""
    found: Mirrors = {}
    for path, marked in _marked(schema):
        name = marked[_MARK]
        if not (path and isinstance(name, str) and _TOKEN.fullmatch(name)):
            return None
        header = f"mcp-param-{name.lower()}"
        if header in found or marked.get("type") not in ("string", "integer", "boolean"):
            return None
        found[header] = path
    return found


def headers_for(request: dict[str, Any], tools: dict[str, Mirrors]) -> dict[str, str]:
    params = request.get("params", {})
    values = {"mcp-method": request.get("method"), "mcp-name": params.get("name")}
    for header, path in tools.get(params.get("name"), {}).items():
        values[header] = params["arguments"]
        for name in path:
            values[header] = values[header].get(name) if isinstance(values[header], dict) else None
    return {header: _encoded(value) for header, value in values.items() if value is not None}


def _marked(schema: dict[str, Any]) -> Iterator[tuple[tuple[str, ...] | None, dict[str, Any]]]:
    """Each with its path, if that leads through `properties` alone."""
    pending: list[tuple[tuple[str, ...] | None, object]] = [((), schema)]
    while pending:
        path, node = pending.pop()
        if isinstance(node, list):
            pending += [(None, each) for each in node]
        for key, value in node.items() if isinstance(node, dict) else ():
            if key == _MARK and isinstance(node, dict):
                yield path, node
            elif key == "properties" and isinstance(value, dict):
                pending += [(None if path is None else (*path, name), each) for name, each in value.items()]
            elif key not in _NOT_SCHEMAS:
                is_named = key in _BY_NAME and isinstance(value, dict)
                pending.append((None, list(value.values()) if is_named else value))


def _encoded(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if _PLAIN.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
