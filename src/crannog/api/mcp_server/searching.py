"""The tools `glob` and `grep`."""

import re
from typing import Annotated

from msgspec import Meta

from crannog.api.calls.caller import Caller
from crannog.api.mcp_server.overflow import fitted_list
from crannog.api.mcp_server.tool import Arguments, located, tool
from crannog.api.routes import files
from crannog.model.errors import InvalidRequestError, TooLargeError
from crannog.model.files import GrepMatch

_MAX_SHOWN = 200
_MAX_MATCH = 300
_MAX_ALTERNATIVES = 16
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_NOT_THE_PROJECTS = re.compile(r"/(?:node_modules|\.?venv|site-packages|__pycache__)/")

Pattern = Annotated[str, Meta(min_length=1, max_length=4096)]


class Glob(Arguments):
    pattern: Annotated[Pattern, Meta(description="Such as `*`, `**/*.py` or `src/**/*.{ts,tsx}`.")]
    path: Annotated[str, Meta(description="The directory to search.")] = "/workspace"


class Grep(Arguments):
    pattern: Annotated[Pattern, Meta(description="A regular expression, in Python's syntax.")]
    path: Annotated[str, Meta(description="The file or directory to search.")] = "/workspace"
    include: Annotated[
        str, Meta(max_length=4096, description="Only files with such a name, as `*.py` or `*.{ts,tsx}`.")
    ] = "*"
    ignore_case: bool = False


@tool("Find files", read_only=True)
async def glob(caller: Caller, given: Glob) -> str:
    """Find files and directories in the sandbox by name. `*` stays within a directory and `**` goes to any
    depth. What is inside .git is left out, and dependencies such as node_modules come last."""
    found: set[str] = set()
    for pattern in _alternatives(given.pattern):
        found.update(await caller.ask(files.glob_paths, path=located(given.path), pattern=pattern))
    paths = _ranked(found, f"{given.path}/{given.pattern}")
    return await fitted_list(caller, paths, _MAX_SHOWN, "paths") or "No path matches."


@tool("Search in files", read_only=True)
async def grep(caller: Caller, given: Grep) -> str:
    """Find the lines that match a regular expression in the sandbox's files, as path:line:text. Binary files
    and .git are left out, and dependencies such as node_modules come last."""
    names = [name.removeprefix("**/") for name in _alternatives(given.include or "*")]
    if any("/" in name for name in names):
        raise InvalidRequestError(
            "`include` is matched against a file's name.", "Put the directory in `path`."
        )
    query = {"path": located(given.path), "pattern": given.pattern, "ignore_case": given.ignore_case}
    found: dict[str, dict[int, str]] = {}
    for name in names:
        matches: list[GrepMatch] = await caller.ask(files.grep_files, None, include=name, **query)
        for match in matches:
            cut = "..." if len(match.text) > _MAX_MATCH else ""
            found.setdefault(match.path, {})[match.line] = match.text[:_MAX_MATCH] + cut
    lines = [
        f"{path}:{number}:{text}"
        for path in _ranked(set(found), given.path)
        for number, text in found[path].items()
    ]
    return await fitted_list(caller, lines, _MAX_SHOWN, "matches") or "No line matches."


def _alternatives(pattern: str) -> list[str]:
    """Expands braces, which models write and the guest would take as they stand."""
    done, waiting = [], [pattern]
    while waiting:
        if braces := _BRACES.search(each := waiting.pop()):
            waiting += [each[: braces.start()] + part + each[braces.end() :] for part in braces[1].split(",")]
        else:
            done.append(each)
        if len(done) + len(waiting) > _MAX_ALTERNATIVES:
            raise TooLargeError(f"The braces give more than {_MAX_ALTERNATIVES} patterns.")
    return done


def _ranked(paths: set[str], asked_for: str) -> list[str]:
    wants_git = ".git" in asked_for.split("/")
    kept = [path for path in paths if wants_git or "/.git/" not in path]
    return sorted(kept, key=lambda path: (bool(_NOT_THE_PROJECTS.search(path)), path))
