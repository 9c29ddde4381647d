"""What a tool is. One description serves to check its arguments and to list it."""

import inspect
import posixpath
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple, get_type_hints

import msgspec

from crannog.api.calls.caller import Caller
from crannog.model.mcp_serving import Json
from crannog.model.sandbox import WORKSPACE_DIRECTORY

FilePath = Annotated[str, msgspec.Meta(description="Absolute, or relative to /workspace.")]


def located(path: str) -> str:
    """The routes would start at the image's WORKDIR, of which the model knows nothing."""
    return path if path.partition("/")[0] == "~" else posixpath.join(WORKSPACE_DIRECTORY, path)


class Arguments(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


# It gives text, or one block of content. Its docstring is what the model reads.
Function = Callable[[Caller, Any], Awaitable[str | Json]]


class Tool(NamedTuple):
    function: Function
    arguments: type[Arguments]
    title: str
    hints: dict[str, bool]

    def describe(self) -> Json:
        schema = msgspec.json.schema(self.arguments)["$defs"][self.arguments.__name__]
        del schema["title"]
        return {
            "name": self.function.__name__,
            "title": self.title,
            "description": " ".join((inspect.getdoc(self.function) or "").split()),
            "inputSchema": schema,
            "annotations": {"title": self.title, **self.hints},
        }


def tool(
    title: str,
    *,
    read_only: bool = False,
    destructive: bool = False,
    idempotent: bool = False,
    open_world: bool = False,
) -> Callable[[Function], Tool]:
    hints = {
        "readOnlyHint": read_only,
        "destructiveHint": destructive,
        "idempotentHint": idempotent or read_only,
        "openWorldHint": open_world,
    }
    return lambda function: Tool(function, get_type_hints(function)["given"], title, hints)
